// The table with a row for each GPU.

import { nodeLink } from "./address.js";
import { line, make, meter, quietLine } from "./dom.js";
import { badge, formatBytes, formatFree, formatWhole, joinPresent, UNKNOWN } from "./format.js";
import { since, until, who } from "./people_columns.js";

/** @import { TableKind } from "./rows.js" */
/** @import { CardRow, Occupant } from "./types.js" */

/** A cell names this many processes, and counts the rest. */
const MAX_PROCESSES = 4;

/** @param {CardRow} card */
function nodeCell({ node, is_suspect: isSuspect }) {
  return isSuspect ? [nodeLink(node), quietLine(badge("suspect"))] : [nodeLink(node)];
}

/** @param {CardRow} card */
function cardCell({ index, model, uuid }) {
  if (uuid === null) return ["Not listed"];
  return [make("span", "quiet", index === null ? "" : `${index} `), model ?? uuid];
}

/** @param {CardRow} card */
function stateCell({ state, remarks }) {
  const word = badge(state, state === "slurm" ? "Slurm's" : state);
  return [word, ...remarks.map((remark) => quietLine(remark))];
}

/** @param {CardRow} card */
function memoryCell({ free_bytes: free, memory_bytes: total }) {
  if (total === null) return [free === null ? UNKNOWN : formatBytes(free)];
  if (free === null) return [`? of ${formatBytes(total)}`];
  return [line(formatFree("bytes", { free, total })), meter(free / total)];
}

/** @param {CardRow} card */
function loadCell({ busy, celsius }) {
  const load = line(busy === null ? UNKNOWN : `${Math.round(busy * 100)}%`);
  return celsius === null ? [load] : [load, quietLine(`${celsius.toFixed(0)} °C`)];
}

/** @param {CardRow} card */
function speedCell({ flops, triad }) {
  const arithmetic = line(flops === null ? UNKNOWN : `${formatWhole(flops)} GFLOP/s`);
  return triad === null ? [arithmetic] : [arithmetic, quietLine(`${formatWhole(triad)} GB/s`)];
}

/**
 * Who has a part of the card, for what, how much, and for how long.
 * @param {Occupant} occupant
 */
function occupantEntry(occupant) {
  const bytes = occupant.cards[0]?.bytes;
  const facts = joinPresent([bytes && formatBytes(bytes), since(occupant), until(occupant)]);
  return line(who(occupant), ` ${occupant.what ?? ""}`, quietLine(facts));
}

/** @param {CardRow} card */
function processesCell({ processes, unlisted_processes: unlisted }) {
  const entries = processes.slice(0, MAX_PROCESSES).map(occupantEntry);
  const rest = processes.length - entries.length + unlisted;
  if (rest > 0) entries.push(quietLine(`${entries.length > 0 ? "and " : ""}${rest} not listed`));
  return entries;
}

/** @type {TableKind<CardRow>} */
export const CARDS = {
  keyOf: (card) => `${card.node} ${card.uuid}`,
  columns: [
    { name: "node", title: "Node", cell: nodeCell },
    { name: "card", title: "Card", cell: cardCell },
    { name: "state", title: "State", cell: stateCell },
    { name: "memory", title: "Memory free", cell: memoryCell, startsWithLargest: true },
    { name: "load", title: "Load", cell: loadCell, startsWithLargest: true },
    { name: "speed", title: "Speed", cell: speedCell, startsWithLargest: true },
    { name: "holder", title: "Processes", cell: processesCell },
    { name: "claim", title: "Claimed by", cell: (card) => card.claims.map(occupantEntry) },
  ],
};
