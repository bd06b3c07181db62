// The totals, and doctor's findings.

import { byId, link, make, meter, refill } from "./dom.js";
import { amount, badge, room, whole } from "./nodes.js";

/** @import { Metric, Row } from "./nodes.js" */
/** @typedef {{node: string, message: string, next_step: string, suspect: boolean}} Finding */

const MOST_FINDINGS = 100;
const MOST_NAMES = 6;

/**
 * @param {Row[]} nodes
 * @param {Metric} metric
 * @param {string} title
 */
function total(nodes, metric, title) {
  const free = nodes.reduce((sum, node) => sum + (room(node, metric)?.free ?? 0), 0);
  const all = nodes.reduce((sum, node) => sum + (node[metric] ?? 0), 0);
  const figures = [make("strong", "", amount(metric, free)), make("span", "quiet", ` of ${amount(metric, all)}`)];
  return make("div", "card", make("p", "quiet", title), ...figures, meter(free / all));
}

/** @param {Row[]} nodes */
export function showTotals(nodes) {
  const byState = Map.groupBy(nodes, (node) => node.state);
  const others = [...byState].filter(([state]) => state !== "up").sort(([a], [b]) => a.localeCompare(b));
  const up = [make("strong", "", whole(byState.get("up")?.length ?? 0)), make("span", "quiet", ` of ${whole(nodes.length)}`)];
  const states = others.map(([state, own]) => make("li", "", badge(state, `${whole(own.length)} ${state}`)));
  refill(byId("totals", HTMLElement), [
    make("div", "card", make("p", "quiet", "Nodes up"), ...up, make("ul", "", ...states)),
    total(nodes, "cores", "Cores free"),
    total(nodes, "bytes", "Memory free"),
    ...(nodes.some((node) => node.gpus) ? [total(nodes, "gpus", "GPUs free")] : []),
  ]);
}

/**
 * Nodes with the same finding share an entry, and those that spoil jobs come first.
 * @param {Finding[]} findings
 */
export function showFindings(findings) {
  const groups = [...Map.groupBy(findings, (finding) => finding.message).values()];
  groups.sort((a, b) => Number(b[0].suspect) - Number(a[0].suspect) || b.length - a.length);
  const entries = groups.slice(0, MOST_FINDINGS).map((alike) => {
    const names = alike.slice(0, MOST_NAMES).map((finding) => link(finding.node));
    const more = alike.length > MOST_NAMES ? `and ${whole(alike.length - MOST_NAMES)} more` : "";
    return make("li", "", ...names, more, make("p", "", alike[0].message), make("p", "quiet", `Next: ${alike[0].next_step}`));
  });
  if (groups.length > MOST_FINDINGS) entries.push(make("li", "quiet", "rollcall doctor lists the rest."));
  refill(byId("findings", HTMLElement), entries.length ? entries : [make("li", "", badge("up", "Doctor finds nothing."))]);
  byId("finding-count", HTMLElement).textContent = `${whole(findings.length)} finding${findings.length === 1 ? "" : "s"}`;
}
