// The dialog of one node. It is open while the address names a node.

import { closeNode, currentView, onViewChange } from "./address.js";
import { CARDS } from "./card_columns.js";
import { byId, line, make, quietLine, updateChildren } from "./dom.js";
import { linkFacts, nodeFacts, slurmFacts } from "./facts.js";
import { findingLines } from "./findings.js";
import { badge, conditionBadge, describe, formatWhole, withCode } from "./format.js";
import { historyOf } from "./node_columns.js";
import { PEOPLE } from "./people_columns.js";
import { makeTableOfNode } from "./rows.js";
import { ask, causeOf, repeat } from "./service.js";
import { speedLines } from "./speeds.js";

/** @import { Detail, Page, PeopleRow } from "./types.js" */

const dialog = byId("detail", HTMLDialogElement);

/** The node that the dialog shows, or has last shown. */
let shownNode = "";
/**
 * What the service has said of that node, or else a sentence on why nothing is known. The people
 * come apart, since the nodes may take a moment to report their processes.
 * @type {{detail: Detail | string, people: Page<PeopleRow> | string}}
 */
let known = { detail: "", people: "" };

/**
 * @param {string} title
 * @param {Node[]} children
 */
function section(title, ...children) {
  const element = make("section", "", make("h3", "", title), ...children);
  element.dataset.key = title;
  return element;
}

function peopleLines() {
  if (typeof known.people === "string") return [quietLine(known.people)];
  const { rows, found, gaps = [] } = known.people;
  /** @type {Element[]} */
  const lines = [rows.length > 0 ? makeTableOfNode(PEOPLE, rows) : line("Nobody is listed.")];
  if (found > rows.length) {
    lines.push(quietLine(`The table of people has ${formatWhole(found - rows.length)} more.`));
  }
  return [...lines, ...gaps.map((gap) => quietLine(...withCode(gap)))];
}

/** @param {Detail} detail */
function sectionsOf(detail) {
  const { summary, findings, cards, link, report } = detail;
  const history = historyOf(summary);
  /** @type {Element[]} */
  const sections = [line(describe(summary), history && ` (${history})`)];
  if (findings.length > 0) {
    const entries = findings.map((finding) => make("li", "", ...findingLines(finding)));
    sections.push(section("Findings", make("ul", "findings", ...entries)));
  }
  if (cards.length > 0) sections.push(section("Cards", makeTableOfNode(CARDS, cards)));
  sections.push(section("People", ...peopleLines()));
  if (report.slurm) sections.push(section("Slurm", slurmFacts(report.slurm)));
  if (link) sections.push(section("Link", linkFacts(link)));
  sections.push(section("Facts", nodeFacts(report)), section("Speed", ...speedLines(detail)));
  return sections;
}

function drawDialog() {
  const { detail } = known;
  const isKnown = typeof detail !== "string";
  const state = isKnown ? conditionBadge(detail.summary) : badge("unknown");
  updateChildren(byId("detail-title", HTMLElement), [new Text(`${shownNode} `), state]);
  updateChildren(byId("detail-body", HTMLElement), isKnown ? sectionsOf(detail) : [line(detail)]);
}

/**
 * Asks for one part of what is known. A failure leaves nothing old in its place.
 * @param {"detail" | "people"} part
 * @param {string} name What the service calls that part.
 */
async function refresh(part, name) {
  if (!dialog.open) return;
  const node = shownNode;
  const answer = await ask(name, { node }).catch((error) => `Nothing is known: ${causeOf(error)}.`);
  // The user may have opened another node meanwhile.
  if (node !== shownNode) return;
  known[part] = answer;
  drawDialog();
}

/** The browser gives the focus back to what had it, unless that has left the page meanwhile. */
function keepFocusNearNode() {
  const focused = document.activeElement;
  if (focused !== document.body && !dialog.contains(focused)) return;
  const link = document.querySelector(`main [data-node="${CSS.escape(shownNode)}"]`);
  const target = link instanceof HTMLElement ? link : byId("search", HTMLElement);
  target.focus({ preventScroll: true });
}

/** @param {MouseEvent} event */
function isOutsideDialog({ target, clientX: x, clientY: y }) {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  return target === dialog && (x < left || x > right || y < top || y > bottom);
}

function closeOnClickOutside() {
  // A selection that is dragged out of the dialog ends in a click too.
  let wasPressedOutside = false;
  dialog.addEventListener("pointerdown", (event) => {
    wasPressedOutside = isOutsideDialog(event);
  });
  dialog.addEventListener("click", (event) => {
    // The second half of a double click on a node's name lands outside its new dialog.
    if (wasPressedOutside && isOutsideDialog(event) && event.detail < 2) dialog.close();
  });
}

export function startDetail() {
  const hurryDetail = repeat(() => refresh("detail", "node"));
  const hurryPeople = repeat(() => refresh("people", "people"));

  onViewChange(() => {
    const { node } = currentView();
    if (!node) dialog.close();
    if (!node || (dialog.open && node === shownNode)) return;
    shownNode = node;
    known = { detail: "Asking the service…", people: "Asking the node…" };
    drawDialog();
    dialog.showModal();
    hurryDetail();
    hurryPeople();
  });
  dialog.addEventListener("close", () => {
    // This event comes late, when another node may be open already.
    if (dialog.open) return;
    if (currentView().node) closeNode();
    keepFocusNearNode();
  });
  closeOnClickOutside();
}
