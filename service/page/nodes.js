// A node in the service's summary, and its figures for people.

import { make } from "./dom.js";

/**
 * @typedef {object} Row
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
const MARKS = { up: "●", down: "×", unready: "▲", drained: "■", late: "◔" };
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @param {number} number */
export const whole = (number) => WHOLE.format(number);

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 6);
  const number = bytes / 1024 ** power;
  return `${number < 100 ? Math.floor(number * 10) / 10 : whole(Math.floor(number))} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power]}`;
}

/**
 * @param {Metric} metric
 * @param {number} number
 */
export const amount = (metric, number) => (metric === "bytes" ? size(number) : whole(number));

/**
 * What is free, of how much; null if that is unknown, or the node has none.
 * @param {Row} node
 * @param {Metric} metric
 */
export function room(node, metric) {
  const [free, all] = [node[`free_${metric}`], node[metric]];
  return free === null || !all ? null : { free: Math.min(free, all), all };
}

/**
 * Its name in a path.
 * @param {Row} node
 */
export function key({ name, port }) {
  return port === null || name.includes(":") ? name : `${name}:${port}`;
}

/**
 * Each state has a shape and a word, beside its colour.
 * @param {string} state
 * @param {string} text
 */
export const badge = (state, text = state) => make("span", `state ${state}`, `${MARKS[state] ?? "?"} ${text}`);

/** @param {Row} node */
export function describe(node) {
  if (node.state !== "up") return `${node.name} is ${node.state}: ${node.reason}`;
  /** @type {[Metric, string][]} */
  const nouns = [["cores", " cores"], ["bytes", ""], ["gpus", " GPUs"]];
  const parts = nouns.flatMap(([metric, noun]) => {
    const own = room(node, metric);
    return own ? [`${amount(metric, own.free)} of ${amount(metric, own.all)}${noun}`] : [];
  });
  return `${node.name} has free: ${parts.join(", ") || "nothing that it reports"}`;
}
