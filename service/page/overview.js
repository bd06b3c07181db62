// The totals, and doctor's findings.

import { byId, make, meter, nodeButton, updateChildren } from "./dom.js";
import { badge, formatAmount, formatWhole, roomOf } from "./nodes.js";

/** @import { Metric, NodeSummary } from "./nodes.js" */
/** @typedef {{node: string, message: string, next_step: string, suspect: boolean}} Finding */

const MAX_FINDINGS = 100;
const MAX_NAMES = 6;

/**
 * A card that shows a part of a whole.
 * @param {string} title
 * @param {string} part
 * @param {string} whole
 * @param {Element} footer
 */
function card(title, part, whole, footer) {
  return make(
    "div",
    "card",
    make("p", "quiet", title),
    make("strong", "", part),
    make("span", "quiet", ` of ${whole}`),
    footer,
  );
}

/** @param {NodeSummary[]} nodes */
function statesCard(nodes) {
  const byState = Map.groupBy(nodes, (node) => node.state);
  const upCount = byState.get("up")?.length ?? 0;
  byState.delete("up");

  const others = make("ul");
  for (const [state, members] of [...byState].sort(([a], [b]) => a.localeCompare(b))) {
    others.append(make("li", "", badge(state, `${formatWhole(members.length)} ${state}`)));
  }
  return card("Nodes up", formatWhole(upCount), formatWhole(nodes.length), others);
}

/**
 * @param {NodeSummary[]} nodes
 * @param {Metric} metric
 * @param {string} title
 */
function freeCard(nodes, metric, title) {
  let free = 0;
  let all = 0;
  for (const node of nodes) {
    free += roomOf(node, metric)?.free ?? 0;
    all += node[metric] ?? 0;
  }
  return card(title, formatAmount(metric, free), formatAmount(metric, all), meter(free / all));
}

/** @param {NodeSummary[]} nodes */
export function showTotals(nodes) {
  const cards = [
    statesCard(nodes),
    freeCard(nodes, "cores", "Cores free"),
    freeCard(nodes, "bytes", "Memory free"),
  ];
  if (nodes.some((node) => node.gpus)) cards.push(freeCard(nodes, "gpus", "GPUs free"));
  updateChildren(byId("totals", HTMLElement), cards);
}

/**
 * One entry for all the nodes that have the same finding.
 * @param {Finding[]} alike
 */
function findingEntry(alike) {
  const buttons = alike.slice(0, MAX_NAMES).map((finding) => nodeButton(finding.node));
  const unnamed = alike.length - MAX_NAMES;
  return make(
    "li",
    "",
    ...buttons,
    unnamed > 0 ? `and ${formatWhole(unnamed)} more` : "",
    make("p", "", alike[0].message),
    make("p", "quiet", `Next: ${alike[0].next_step}`),
  );
}

/**
 * Findings that spoil jobs come first, and then those that most nodes have.
 * @param {Finding[]} findings
 */
export function showFindings(findings) {
  const groups = [...Map.groupBy(findings, (finding) => finding.message).values()];
  groups.sort((a, b) => Number(b[0].suspect) - Number(a[0].suspect) || b.length - a.length);

  const entries = groups.slice(0, MAX_FINDINGS).map(findingEntry);
  if (groups.length > MAX_FINDINGS) {
    entries.push(make("li", "quiet", "rollcall doctor lists the rest."));
  }
  if (groups.length === 0) entries.push(make("li", "", badge("up", "Doctor finds nothing.")));
  updateChildren(byId("findings", HTMLElement), entries);

  const noun = findings.length === 1 ? "finding" : "findings";
  byId("finding-count", HTMLElement).textContent = `${formatWhole(findings.length)} ${noun}`;
}
