// The dialog of one node: its facts, and its speeds among those of its peers.

import { byId, getJson, make, updateChildren } from "./dom.js";
import { badge, describe, formatBytes, formatWhole, nodeKey } from "./nodes.js";

/** @import { NodeSummary } from "./nodes.js" */

const BENCHMARKS = [
  { name: "flops.core", title: "Arithmetic, one core", unit: "GFLOP/s" },
  { name: "flops.node", title: "Arithmetic, all cores", unit: "GFLOP/s" },
  { name: "triad.core", title: "Memory, one core", unit: "GB/s" },
  { name: "triad.node", title: "Memory, all cores", unit: "GB/s" },
];

// The shape of a histogram. Its heights are in pixels from the top.
const BIN_COUNT = 50;
const MAX_BAR_HEIGHT = 34;
const MIN_BAR_HEIGHT = 3;
const AXIS_Y = 38;
const MARKER_END_Y = 42;
const LABEL_Y = 53;

const dialog = byId("detail", HTMLDialogElement);
/** @type {NodeSummary[]} */
let nodes = [];
/** The key of the node that the dialog shows. */
let openKey = "";

/**
 * A new SVG element.
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {(string | Node)[]} children
 */
function makeSvg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, `${value}`);
  element.append(...children);
  return element;
}

/** @param {number[]} sorted */
function medianOf(sorted) {
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}

/**
 * A histogram of the peers' speeds, with a line at the node's own.
 * @param {number} own
 * @param {number[]} peers In rising order.
 */
function histogram(own, peers) {
  // The axis always spans a good part of the median, so that small differences look small.
  const median = medianOf(peers);
  const low = Math.min(own, peers[0], median * 0.8) * 0.97;
  const high = Math.max(own, peers[peers.length - 1], median * 1.1) * 1.02;
  const span = high - low || 1;

  const bins = Map.groupBy(peers, (speed) => Math.floor(((speed - low) / span) * BIN_COUNT));
  const fullest = Math.max(...[...bins.values()].map((members) => members.length));
  const bars = [];
  for (const [bin, members] of bins) {
    const height = Math.max((MAX_BAR_HEIGHT * members.length) / fullest, MIN_BAR_HEIGHT);
    const x = `${(100 * bin) / BIN_COUNT}%`;
    bars.push(makeSvg("rect", { x, width: `${90 / BIN_COUNT}%`, y: AXIS_Y - height, height }));
  }

  const ownX = `${((own - low) / span) * 100}%`;
  return makeSvg(
    "svg",
    { class: "plot", "aria-hidden": "true" },
    makeSvg("line", { class: "axis", x1: 0, x2: "100%", y1: AXIS_Y, y2: AXIS_Y }),
    ...bars,
    makeSvg("line", { x1: ownX, x2: ownX, y1: 0, y2: MARKER_END_Y }),
    makeSvg("text", { x: 0, y: LABEL_Y }, low.toFixed(0)),
    makeSvg("text", { x: "100%", y: LABEL_Y, "text-anchor": "end" }, high.toFixed(0)),
  );
}

/**
 * The elements that show one benchmark. There are none if the node has not run it.
 * @param {{name: string, title: string, unit: string}} benchmark
 * @param {NodeSummary} node
 * @param {NodeSummary[]} peers
 * @returns {Element[]}
 */
function speedEntry({ name, title, unit }, node, peers) {
  const own = node.speeds[name];
  if (own === undefined) return [];
  const line = make("p", "", `${title}: `, make("strong", "", `${own.toFixed(1)} ${unit}`));

  const peerSpeeds = peers.flatMap((peer) => peer.speeds[name] ?? []).sort((a, b) => a - b);
  if (peerSpeeds.length === 0) return [line];
  const percent = (100 * own) / medianOf(peerSpeeds);
  line.append(make("span", "quiet", `, ${percent.toFixed(0)}% of its peers' median`));
  return [line, histogram(own, peerSpeeds)];
}

/**
 * A node's peers are the other nodes with the same CPU and as many cores.
 * @param {NodeSummary} node
 */
function speedSection(node) {
  const peers = nodes.filter(
    (other) => other !== node && other.model === node.model && other.cores === node.cores,
  );
  const entries = BENCHMARKS.flatMap((benchmark) => speedEntry(benchmark, node, peers));

  let hint;
  if (entries.length === 0) {
    hint = "Not measured yet: run rollcall bench there.";
  } else if (peers.length === 0) {
    hint = "No other node has its CPU.";
  } else {
    const count = formatWhole(peers.length);
    hint = `The line is this node, and the bars are the ${count} others with its CPU.`;
  }
  return [make("h3", "", "Speed"), make("p", "quiet", hint), ...entries];
}

/**
 * @param {any} card A GPU of the node's capability.
 * @param {any[]} states The GPUs of its availability.
 * @param {string[]} claimedUuids
 */
function describeGpu(card, states, claimedUuids) {
  let text = `${card.model ?? card.uuid}, ${formatBytes(card.memory_bytes ?? 0)}`;
  if (claimedUuids.includes(card.uuid)) return `${text}, claimed`;
  const state = states.find((other) => other.uuid === card.uuid);
  if (state?.free_bytes === undefined) return text;
  const processes = state.processes ?? "unknown";
  return `${text}, ${formatBytes(state.free_bytes)} free, processes: ${processes}`;
}

/**
 * Joins those of `parts` that are present.
 * @param {(string | undefined)[]} parts
 * @param {string} separator
 */
function joinPresent(parts, separator) {
  return parts.filter(Boolean).join(separator);
}

/** @param {any} claim A claim of the node's availability. Who and what may be withheld. */
function describeClaim({ id, user, name, cores, memory_bytes: bytes, gpus }) {
  const holder = joinPresent([user, name && `(${name})`], " ") || id;
  const amounts = [
    `cores: ${cores ?? 0}`,
    bytes ? `memory: ${formatBytes(bytes)}` : undefined,
    gpus ? `GPUs: ${gpus.length}` : undefined,
  ];
  return joinPresent([holder, ...amounts], ", ");
}

/** @param {any} node The node as /v1/nodes gives it. Any field may be absent. */
function factList({ capability, availability, status, claimed, address }) {
  const facts = [
    ["CPU", capability?.cpu?.model],
    ["Load", availability?.cpu?.load1],
    ["Claimed cores", claimed?.cores],
    ["Claimed memory", claimed?.bytes ? formatBytes(claimed.bytes) : undefined],
  ];
  for (const claim of availability?.claims ?? []) {
    facts.push(["Claim", describeClaim(claim)]);
  }
  for (const card of capability?.gpus ?? []) {
    facts.push(["GPU", describeGpu(card, availability?.gpus ?? [], claimed?.gpus ?? [])]);
  }
  facts.push(["System", joinPresent([capability?.os?.name, capability?.os?.kernel], ", ")]);
  facts.push(["Address", address]);
  /** @type {{name: string, value: string}[]} */
  const labels = capability?.labels ?? [];
  facts.push(["Labels", labels.map(({ name, value }) => `${name}=${value}`).join(" ")]);
  for (const check of status?.checks ?? []) {
    facts.push(["Check", joinPresent([check.name, check.state, check.reason], ": ")]);
  }

  const list = make("dl");
  for (const [name, value] of facts) {
    if (value || value === 0) list.append(make("dt", "", name), make("dd", "", `${value}`));
  }
  return list;
}

/**
 * The node's facts, or why they cannot be had.
 * @param {string} key
 */
function fetchFacts(key) {
  const path = `v1/nodes/${encodeURIComponent(key)}`;
  return getJson(path).then(factList, (error) => make("p", "state down", error.message));
}

async function drawDialog() {
  const key = openKey;
  // A finding names its node without a port.
  const node =
    nodes.find((other) => nodeKey(other) === key) ?? nodes.find((other) => other.name === key);
  const facts = await fetchFacts(key);
  // The user may have opened another node meanwhile.
  if (key !== openKey) return;

  const title = byId("detail-title", HTMLElement);
  const body = byId("detail-body", HTMLElement);
  if (!node) {
    title.replaceChildren(`${key} `);
    updateChildren(body, [facts]);
    return;
  }
  title.replaceChildren(`${node.name} `, badge(node.state));
  const summary = make("p", "", describe(node));
  updateChildren(body, [summary, make("h3", "", "Facts"), facts, ...speedSection(node)]);
}

/** @param {string} key */
export async function openDetail(key) {
  openKey = key;
  await drawDialog();
  if (!dialog.open) dialog.showModal();
}

/** @param {NodeSummary[]} newest */
export function showDetail(newest) {
  nodes = newest;
  if (dialog.open) drawDialog();
}
