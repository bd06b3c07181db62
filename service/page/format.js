// Figures, times and states, for people.

import { make } from "./dom.js";

/** @import { Amount, Condition, Metric } from "./types.js" */

export const UNKNOWN = "–";

/**
 * The marks of the states of nodes and of cards.
 * @type {Record<string, string | undefined>}
 */
const STATE_MARKS = {
  up: "●",
  free: "●",
  shared: "◐",
  busy: "○",
  claimed: "◆",
  slurm: "◇",
  down: "×",
  blocked: "×",
  unready: "▲",
  suspect: "!",
  advisory: "!",
  drained: "■",
  closed: "■",
  split: "■",
  late: "◔",
};
const WHOLE_NUMBERS = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TIME_OF_DAY = new Intl.DateTimeFormat("en-GB", { timeStyle: "short" });
const DAY = new Intl.DateTimeFormat("en-GB", { weekday: "short", day: "numeric", month: "short" });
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
 * Such as "1 core" or "2.5 cores".
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  const figure = count < 100 ? `${Math.round(count * 10) / 10}` : formatWhole(count);
  return `${figure} ${noun}${figure === "1" ? "" : "s"}`;
}

/**
 * Rounds down, so that no more seems free than is.
 * @param {number} bytes
 */
export function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1);
  const number = bytes / 1024 ** power;
  const figure = number < 100 ? Math.floor(number * 10) / 10 : formatWhole(Math.floor(number));
  return `${figure}\u00a0${BYTE_UNITS[power]}`;
}

/** @param {number} bytesPerSecond */
export function formatBitRate(bytesPerSecond) {
  const megabits = (bytesPerSecond * 8) / 1e6;
  if (megabits < 1000) return `${megabits.toFixed(0)} Mbit/s`;
  return `${(megabits / 1000).toFixed(1)} Gbit/s`;
}

/**
 * @param {Metric} metric
 * @param {number} number
 */
export function formatAmount(metric, number) {
  return metric === "bytes" ? formatBytes(number) : formatWhole(number);
}

/**
 * Such as "3 of 16".
 * @param {Metric} metric
 * @param {Amount} amount
 */
export function formatFree(metric, { free, total }) {
  return `${formatAmount(metric, free)} of ${formatAmount(metric, total)}`;
}

/**
 * A length of time in its two largest units, such as "2 h 5 min".
 * @param {number} seconds
 */
export function formatDuration(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return "under 1 min";
  if (hours < 1) return `${minutes} min`;
  if (hours < 24) return `${hours} h ${minutes % 60} min`;
  return `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/**
 * A moment by this browser's clock, with its day unless that is today.
 * @param {number} secondsFromNow
 */
export function formatMoment(secondsFromNow) {
  const now = new Date();
  const moment = new Date(now.getTime() + secondsFromNow * 1000);
  // A node may report any age at all.
  if (Number.isNaN(moment.getTime())) return UNKNOWN;
  const time = TIME_OF_DAY.format(moment);
  return moment.toDateString() === now.toDateString() ? time : `${DAY.format(moment)}, ${time}`;
}

/**
 * Joins those of `parts` that are present.
 * @param {unknown[]} parts
 * @param {string} separator
 */
export function joinPresent(parts, separator = ", ") {
  return parts.filter(Boolean).join(separator);
}

/**
 * Shows a state by a shape and a word, beside its colour.
 * @param {string} state
 * @param {string} text
 */
export function badge(state, text = state) {
  return make("span", `badge ${state}`, `${STATE_MARKS[state] ?? "?"}\u00a0${text}`);
}

/**
 * Such as "slow, hung mount".
 * @param {string[]} kinds
 */
function nameFaults(kinds) {
  return kinds.join(", ").replaceAll("_", " ");
}

/**
 * A node's state. One that is up and has a finding does not look sound.
 * @param {Condition} node
 */
export function conditionBadge({ state, faults, is_suspect: isSuspect }) {
  if (state !== "up" || faults.length === 0) return badge(state);
  const kinds = nameFaults(faults);
  return isSuspect ? badge("suspect", `suspect: ${kinds}`) : badge("advisory", `up: ${kinds}`);
}

/**
 * One sentence on what a node has free, or on why it is not up.
 * @param {Condition} node
 */
export function describe({ node, state, reason, room, faults }) {
  if (state !== "up") return `${node} is ${state}: ${reason}`;
  const parts = [];
  for (const [metric, suffix] of METRIC_SUFFIXES) {
    const amount = room[metric];
    if (amount) parts.push(formatFree(metric, amount) + suffix);
  }
  if (room.unknown_gpus > 0) parts.push(`${counted(room.unknown_gpus, "GPU")} unknown`);
  if (room.nodes_with_unlisted_gpus > 0) parts.push("its GPUs unknown");
  const found = faults.length > 0 ? ` (${nameFaults(faults)})` : "";
  return `${node}${found} has free: ${parts.join(", ") || "nothing that it reports"}`;
}

/**
 * A text in which what stands between backquotes is set as code.
 * @param {string} text
 */
export function withCode(text) {
  return text.split("`").map((part, index) => (index % 2 === 1 ? make("code", "", part) : part));
}
