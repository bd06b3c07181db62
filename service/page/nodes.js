// A node in the service's summary, and its figures for people.

import { make } from "./dom.js";

/**
 * One entry of /v1/summary.
 * @typedef {object} NodeSummary
 * @property {string} name
 * @property {number | null} port
 * @property {string} state
 * @property {string | null} reason
 * @property {string | null} model
 * @property {number | null} cores
 * @property {number | null} free_cores
 * @property {number | null} bytes
 * @property {number | null} free_bytes
 * @property {number} gpus
 * @property {number | null} free_gpus
 * @property {string | null} gpu_model
 * @property {Record<string, number | undefined>} speeds
 */
/** @typedef {"cores" | "bytes" | "gpus"} Metric */

/** @type {Record<string, string | undefined>} */
const STATE_MARKS = { up: "●", down: "×", unready: "▲", drained: "■", late: "◔" };
const WHOLE_NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
/**
 * What follows each metric's figures in a sentence.
 * @type {[Metric, string][]}
 */
const METRIC_SUFFIXES = [
  ["cores", " cores"],
  ["bytes", ""],
  ["gpus", " GPUs"],
];

/** @param {number} number */
export function formatWhole(number) {
  return WHOLE_NUMBERS.format(number);
}

/**
 * Rounds down, so that no more seems free than is.
 * @param {number} bytes
 */
export function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  const number = bytes / 1024 ** power;
  const figure = number < 100 ? Math.floor(number * 10) / 10 : formatWhole(Math.floor(number));
  return `${figure} ${BYTE_UNITS[power]}`;
}

/**
 * @param {Metric} metric
 * @param {number} number
 */
export function formatAmount(metric, number) {
  return metric === "bytes" ? formatBytes(number) : formatWhole(number);
}

/**
 * How much of a metric is free, and how much there is. It is null if that is unknown, or if the
 * node has none.
 * @param {NodeSummary} node
 * @param {Metric} metric
 */
export function roomOf(node, metric) {
  const free = node[`free_${metric}`];
  const all = node[metric];
  if (free === null || !all) return null;
  return { free: Math.min(free, all), all };
}

/**
 * Such as "3 of 16".
 * @param {Metric} metric
 * @param {{free: number, all: number}} room
 */
export function formatRoom(metric, room) {
  return `${formatAmount(metric, room.free)} of ${formatAmount(metric, room.all)}`;
}

/**
 * The node's name in a path. The port tells apart several daemons on one host.
 * @param {NodeSummary} node
 */
export function nodeKey({ name, port }) {
  const isIpv6 = name.includes(":");
  return port === null || isIpv6 ? name : `${name}:${port}`;
}

/**
 * Shows a state by a shape and a word, beside its colour.
 * @param {string} state
 * @param {string} text
 */
export function badge(state, text = state) {
  return make("span", `state ${state}`, `${STATE_MARKS[state] ?? "?"} ${text}`);
}

/**
 * One sentence on what a node has free, or on why it is not up.
 * @param {NodeSummary} node
 */
export function describe(node) {
  if (node.state !== "up") return `${node.name} is ${node.state}: ${node.reason}`;
  const parts = [];
  for (const [metric, suffix] of METRIC_SUFFIXES) {
    const room = roomOf(node, metric);
    if (room) parts.push(formatRoom(metric, room) + suffix);
  }
  return `${node.name} has free: ${parts.join(", ") || "nothing that it reports"}`;
}
