// One node: its facts, and its speeds among those of its peers.

import { byId, get, make, refill } from "./dom.js";
import { badge, describe, key, size, whole } from "./nodes.js";

/** @import { Row } from "./nodes.js" */

const SPEEDS = [
  ["flops.core", "Arithmetic, one core", "GFLOP/s"],
  ["flops.node", "Arithmetic, all cores", "GFLOP/s"],
  ["triad.core", "Memory, one core", "GB/s"],
  ["triad.node", "Memory, all cores", "GB/s"],
];
const BINS = 50;

const dialog = byId("detail", HTMLDialogElement);
/** @type {Row[]} */
let nodes = [];
let opened = "";

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(string | Node)[]} children
 */
function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, `${value}`));
  element.append(...children);
  return element;
}

/**
 * A histogram of the peers, with a line at the node. Its axis is wide enough for small differences to look small.
 * @param {number} own
 * @param {number[]} peers Sorted.
 * @param {number} median
 */
function plot(own, peers, median) {
  const [low, high] = [Math.min(own, peers[0], median * 0.8) * 0.97, Math.max(own, ...peers.slice(-1), median * 1.1) * 1.02];
  const share = (/** @type {number} */ value) => (value - low) / (high - low || 1);
  const bins = Map.groupBy(peers, (value) => Math.floor(share(value) * BINS));
  const most = Math.max(...[...bins.values()].map((bin) => bin.length));
  const bars = [...bins].map(([bin, { length }]) => {
    const height = Math.max((34 * length) / most, 3);
    return shape("rect", { x: `${(100 * bin) / BINS}%`, width: `${90 / BINS}%`, y: 38 - height, height });
  });
  const x = `${share(own) * 100}%`;
  return shape(
    "svg",
    { class: "plot", "aria-hidden": "true" },
    shape("line", { class: "axis", x1: 0, x2: "100%", y1: 38, y2: 38 }),
    ...bars,
    shape("line", { x1: x, x2: x, y1: 0, y2: 42 }),
    shape("text", { x: 0, y: 53 }, low.toFixed(0)),
    shape("text", { x: "100%", y: 53, "text-anchor": "end" }, high.toFixed(0)),
  );
}

/** @param {Row} node */
function speeds(node) {
  const alike = nodes.filter((other) => other !== node && other.model === node.model && other.cores === node.cores);
  const entries = SPEEDS.flatMap(([name, title, unit]) => {
    const own = node.speeds[name];
    if (own === undefined) return [];
    const peers = alike.flatMap((other) => other.speeds[name] ?? []).sort((a, b) => a - b);
    const figure = [`${title}: `, make("strong", "", `${own.toFixed(1)} ${unit}`)];
    if (!peers.length) return [make("p", "", ...figure)];
    const median = (peers[(peers.length - 1) >> 1] + peers[peers.length >> 1]) / 2;
    const against = make("span", "quiet", `, ${((100 * own) / median).toFixed(0)}% of its peers' median`);
    return [make("p", "", ...figure, against), plot(own, peers, median)];
  });
  const hint = alike.length ? `The line is this node, and the bars are the ${whole(alike.length)} others with its CPU.` : "No other node has its CPU.";
  return [make("h3", "", "Speed"), make("p", "quiet", entries.length ? hint : "Not measured yet: run rollcall bench there."), ...entries];
}

/** @param {any} node As the service gives it in full; any field may be absent. */
function facts({ capability: all, availability: free, status, claimed, address }) {
  /** @type {(list: any[] | undefined) => any[]} */
  const each = (list) => list ?? [];
  const gpu = (/** @type {any} */ card) => {
    const state = each(free?.gpus).find((other) => other.uuid === card.uuid);
    const now = state?.free_bytes === undefined ? "" : `, ${size(state.free_bytes)} free, processes: ${state.processes ?? "unknown"}`;
    return ["GPU", `${card.model ?? card.uuid}, ${size(card.memory_bytes ?? 0)}${now}`];
  };
  const pairs = [
    ["CPU", all?.cpu?.model],
    ["Load", free?.cpu?.load1],
    ["Claimed cores", claimed?.cores],
    ...each(all?.gpus).map(gpu),
    ["System", [all?.os?.name, all?.os?.kernel].filter(Boolean).join(", ")],
    ["Address", address],
    ["Labels", each(all?.labels).map((label) => `${label.name}=${label.value}`).join(" ")],
    ...each(status?.checks).map((check) => ["Check", [check.name, check.state, check.reason].filter(Boolean).join(": ")]),
  ];
  return make("dl", "", ...pairs.filter(([, value]) => value || value === 0).flatMap(([name, value]) => [make("dt", "", name), make("dd", "", `${value}`)]));
}

async function draw() {
  const asked = opened;
  const node = nodes.find((own) => key(own) === asked) ?? nodes.find((own) => own.name === asked);
  const full = await get(`v1/nodes/${encodeURIComponent(asked)}`).then(facts, (error) => make("p", "state down", error.message));
  if (asked !== opened) return;
  byId("detail-title", HTMLElement).replaceChildren(`${node?.name ?? asked} `, node ? badge(node.state) : "");
  refill(byId("detail-body", HTMLElement), node ? [make("p", "", describe(node)), make("h3", "", "Facts"), full, ...speeds(node)] : [full]);
}

/** @param {string} nodeKey */
export async function openDetail(nodeKey) {
  opened = nodeKey;
  await draw();
  if (!dialog.open) dialog.showModal();
}

/** @param {Row[]} newest */
export function showDetail(newest) {
  nodes = newest;
  if (dialog.open) draw();
}
