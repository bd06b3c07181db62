// A node's speeds among those of the nodes with its CPU.

import { make, quietLine } from "./dom.js";
import { counted } from "./format.js";

/** @import { Detail, Speed } from "./types.js" */

/** @type {Record<string, {title: string, unit: string}>} */
const BENCHMARKS = {
  "flops.core": { title: "Arithmetic, one core", unit: "GFLOP/s" },
  "flops.node": { title: "Arithmetic, all cores", unit: "GFLOP/s" },
  "triad.core": { title: "Memory, one core", unit: "GB/s" },
  "triad.node": { title: "Memory, all cores", unit: "GB/s" },
};

// The shape of a histogram. Its heights are in pixels from the top.
const BIN_COUNT = 50;
const MAX_BAR_HEIGHT = 34;
const MIN_BAR_HEIGHT = 3;
const AXIS_Y = 38;
const MARKER_END_Y = 42;
const LABEL_Y = 53;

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
 * The elements that show one benchmark.
 * @param {Speed} speed
 * @returns {Element[]}
 */
function speedEntry({ benchmark, own, peers }) {
  const { title, unit } = BENCHMARKS[benchmark];
  const text = make("p", "", `${title}: `, make("strong", "", `${own.toFixed(1)} ${unit}`));
  if (peers.length === 0) return [text];

  const percent = ((100 * own) / medianOf(peers)).toFixed(0);
  const others = counted(peers.length, "peer");
  text.append(make("span", "quiet", `, ${percent}% of the median of ${others}`));
  return [text, histogram(own, peers)];
}

/** @param {Detail} detail */
function hintFor({ summary, speeds, nodes_with_same_cpu: sameCpuCount }) {
  if (speeds.length === 0) {
    if (!summary.is_answering || summary.state === "late") return "Its speed is not known.";
    return "Not measured yet. Its daemon does that when the node is idle.";
  }
  if (summary.cpu === null) return "It does not name its CPU, so it has no peers.";
  if (sameCpuCount === 0) return "No other node has its CPU.";
  if (speeds.every((speed) => speed.peers.length === 0)) {
    return "Other nodes have its CPU, but no figure that can be compared.";
  }
  return "The line is this node. The bars are those with its CPU, and for all cores, with as many.";
}

/** @param {Detail} detail */
export function speedLines(detail) {
  return [quietLine(hintFor(detail)), ...detail.speeds.flatMap(speedEntry)];
}
