// The table with a row for each node.

import { nodeLink } from "./address.js";
import { line, meter, quietLine } from "./dom.js";
import {
  badge,
  conditionBadge,
  formatBitRate,
  formatFree,
  formatMoment,
  formatWhole,
  joinPresent,
  UNKNOWN,
} from "./format.js";
import { since } from "./people_columns.js";

/** @import { Column, TableKind } from "./rows.js" */
/** @import { Metric, NodeRow } from "./types.js" */

/**
 * Since when a node has not been up, and who has drained it. It is empty if neither is known.
 * @param {NodeRow} node
 */
export function historyOf(node) {
  const { drains, state_age_s: ageS, has_answered: hasAnswered } = node;
  if (node.state === "drained") {
    const parts = drains.map((drain) => joinPresent([`by ${drain.who}`, since(drain)], " "));
    return joinPresent([...parts, !node.is_answering && "it does not answer"], "; ");
  }
  if (ageS === null) return "";
  // The service knows nothing of the time before its own start.
  return `since ${formatMoment(-ageS)}${hasAnswered ? "" : " or earlier"}`;
}

/** @param {NodeRow} node */
function nodeCell({ node, hostname }) {
  return hostname === null ? [nodeLink(node)] : [nodeLink(node), quietLine(hostname)];
}

/** @param {NodeRow} node */
function stateCell(node) {
  if (node.state === "up") return [conditionBadge(node)];
  return [conditionBadge(node), ` ${historyOf(node)}`, quietLine(node.reason ?? "")];
}

/**
 * @param {string} name
 * @param {string} title
 * @param {Metric} metric
 * @returns {Column<NodeRow>}
 */
function freeColumn(name, title, metric) {
  return {
    name,
    title,
    startsWithLargest: true,
    cell: ({ room }) => {
      const amount = room[metric];
      if (!amount) return [UNKNOWN];
      return [line(formatFree(metric, amount)), meter(amount.free / amount.total)];
    },
  };
}

/**
 * A line for each model, such as "1 of 2 NVIDIA T400".
 * @param {NodeRow} node
 */
function gpusCell({ gpu_models: models, has_unlisted_gpus: hasUnlisted }) {
  const lines = [];
  for (const { model, total, free, unknown } of models) {
    const entry = line(`${unknown === total ? "?" : free} of ${total} ${model ?? ""}`);
    if (unknown > 0) entry.append(" ", badge("unknown", `${unknown} unknown`));
    lines.push(entry);
  }
  if (hasUnlisted) lines.push(line(badge("unknown", "its cards are not all listed")));
  return lines;
}

/** @type {TableKind<NodeRow>} */
export const NODES = {
  keyOf: (node) => node.node,
  columns: [
    { name: "node", title: "Node", cell: nodeCell },
    { name: "state", title: "State", cell: stateCell, startsWithLargest: true },
    freeColumn("cores", "Cores free", "cores"),
    freeColumn("memory", "Memory free", "bytes"),
    { name: "gpus", title: "GPUs free", cell: gpusCell, startsWithLargest: true },
    {
      name: "speed",
      title: "GFLOP/s",
      cell: ({ flops }) => [flops === null ? UNKNOWN : formatWhole(flops)],
      startsWithLargest: true,
    },
    {
      name: "link",
      title: "Link",
      cell: ({ link_bytes_per_s: rate }) => [rate === null ? UNKNOWN : formatBitRate(rate)],
    },
    { name: "slurm", title: "Slurm", cell: (node) => [node.slurm_state ?? UNKNOWN] },
    { name: "cpu", title: "CPU", cell: (node) => [quietLine(node.cpu ?? UNKNOWN)] },
  ],
};
