// The doctor's findings.

import { nodeLink } from "./address.js";
import { byId, line, make, quietLine, setText, updateChildren } from "./dom.js";
import { badge, counted, formatMoment, formatWhole, withCode } from "./format.js";

/** @import { Finding, Overview } from "./types.js" */

/** An entry names this many nodes, until it is opened. */
const MAX_NAMES = 6;

const list = byId("findings", HTMLElement);
/**
 * The messages of the entries that name all of their nodes.
 * @type {Set<string>}
 */
const opened = new Set();
/** @type {Overview | null} */
let newest = null;

/**
 * What was found, since when, and what to do.
 * @param {Finding} finding
 */
export function findingLines({ message, next_step: nextStep, age_s: ageS }) {
  const since = ageS === null ? "" : `Seen since ${formatMoment(-ageS)}. `;
  return [line(message), quietLine(`${since}Next: `, ...withCode(nextStep))];
}

/**
 * One entry for all the nodes that have the same finding.
 * @param {Finding} finding
 */
function entryOf(finding) {
  const { nodes, message } = finding;
  const isOpen = opened.has(message);
  const names = line(...(isOpen ? nodes : nodes.slice(0, MAX_NAMES)).map(nodeLink));
  if (nodes.length > MAX_NAMES) {
    const text = isOpen ? "fewer" : `and ${formatWhole(nodes.length - MAX_NAMES)} more`;
    const toggle = make("button", "link", text);
    toggle.value = message;
    toggle.ariaExpanded = `${isOpen}`;
    toggle.dataset.key = "toggle";
    names.append(toggle);
  }

  const entry = make("li", "", names, ...findingLines(finding));
  // The figures in a message move, while its nodes stay.
  entry.dataset.key = nodes[0];
  return entry;
}

/** @param {Overview} overview */
export function showFindings(overview) {
  newest = overview;
  const { findings, finding_count: count } = overview;
  const entries = findings.map(entryOf);
  const listedCount = findings.reduce((sum, finding) => sum + finding.nodes.length, 0);
  if (listedCount < count) {
    entries.push(make("li", "quiet", "There are more findings. rollcall doctor lists them all."));
  } else if (count === 0) {
    entries.push(make("li", "", badge("up", "Doctor finds nothing.")));
  }
  updateChildren(list, entries);
  setText(byId("finding-count", HTMLElement), counted(count, "finding"));
}

export function startFindings() {
  list.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLButtonElement) || !newest) return;
    if (!opened.delete(target.value)) opened.add(target.value);
    showFindings(newest);
  });
}
