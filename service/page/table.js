// The tables of cards, nodes and people. The service searches and sorts them, a page at a time.

import { addressOf, changeSearch, changeView, currentView, onViewChange } from "./address.js";
import { CARDS } from "./card_columns.js";
import { byId, make, quietLine, setText, updateChildren } from "./dom.js";
import { formatWhole, withCode } from "./format.js";
import { NODES } from "./node_columns.js";
import { PEOPLE } from "./people_columns.js";
import { makeRows } from "./rows.js";
import { ask, causeOf, repeat } from "./service.js";

/** @import { Column, TableKind } from "./rows.js" */
/** @import { Overview, Page } from "./types.js" */

/** @type {Map<string, {kind: TableKind<any>, hint: string, emptyText: string}>} */
const TABLES = new Map([
  ["cards", { kind: CARDS, hint: "free, a model, a user, gpu[1-4]", emptyText: "No cards." }],
  ["nodes", { kind: NODES, hint: "A name, state, finding or model", emptyText: "No nodes." }],
  ["people", { kind: PEOPLE, hint: "A user, job, node or model", emptyText: "Nobody is listed." }],
]);

const table = byId("rows", HTMLTableElement);
const searchBox = byId("search", HTMLInputElement);
const previousButton = byId("previous", HTMLButtonElement);
const nextButton = byId("next", HTMLButtonElement);

/** The columns that would be empty in this cluster. */
let hiddenColumns = ["slurm", "link", "gpus"];
/** The number of the page that is shown. */
let shownPage = 1;

/** @param {string} name */
export function isTable(name) {
  return TABLES.has(name);
}

/**
 * What the address wants to see. It is null until that names a table. An order by a column that
 * the table lacks is left out.
 */
function wanted() {
  const { table: name, search, sort, page } = currentView();
  const chosen = TABLES.get(name);
  if (!chosen) return null;
  const canSort = chosen.kind.columns.some((column) => column.name === sort.replace(/^-/, ""));
  /** @type {Record<string, string>} */
  const parameters = canSort ? { search, page, sort } : { search, page };
  return { name, parameters, ...chosen };
}

/**
 * A column's header. Its button sorts by the column, or turns the order round.
 * @param {Column<any>} column
 * @param {string} sort
 */
function makeHeader({ name, title, startsWithLargest }, sort) {
  const [first, second] = startsWithLargest ? [`-${name}`, name] : [name, `-${name}`];
  const button = make("button", "link", title);
  button.value = sort === first ? second : first;

  const header = make("th", name, button);
  header.dataset.key = name;
  if (sort === name) header.ariaSort = "ascending";
  if (sort === `-${name}`) header.ariaSort = "descending";
  return header;
}

/**
 * Says which rows are shown, and offers the pages before and after them.
 * @param {Page<unknown>} page
 * @param {string} emptyText
 */
function drawPager({ rows, found, skipped, page }, emptyText) {
  const end = skipped + rows.length;
  const range = `${formatWhole(skipped + 1)} to ${formatWhole(end)} of ${formatWhole(found)}`;
  setText(byId("range", HTMLElement), found > 0 ? range : emptyText);

  shownPage = page;
  // A button that is really disabled would lose the focus.
  previousButton.ariaDisabled = `${skipped === 0}`;
  nextButton.ariaDisabled = `${end === found}`;
  previousButton.hidden = rows.length === found;
  nextButton.hidden = rows.length === found;
}

/** @type {Page<unknown>} */
const NO_ROWS = { rows: [], found: 0, skipped: 0, page: 1 };

async function refreshTable() {
  const asked = wanted();
  if (!asked) return;
  const { name, kind, parameters } = asked;

  let page = NO_ROWS;
  let emptyText = parameters.search.trim() ? "Nothing matches." : asked.emptyText;
  try {
    page = await ask(name, parameters);
  } catch (error) {
    // An old row could show as free a card that has been taken since.
    emptyText = `No rows are known: ${causeOf(error)}.`;
  }
  if (wanted()?.name !== name) return;

  const columns = kind.columns.filter((column) => !hiddenColumns.includes(column.name));
  table.className = `${name}-table`;
  updateChildren(table.rows[0], columns.map((column) => makeHeader(column, parameters.sort)));
  updateChildren(table.tBodies[0], makeRows({ ...kind, columns }, page.rows));
  const gaps = (page.gaps ?? []).map((gap) => quietLine(...withCode(gap)));
  updateChildren(byId("gaps", HTMLElement), gaps);
  drawPager(page, emptyText);
  table.ariaBusy = `${JSON.stringify(wanted()?.parameters) !== JSON.stringify(parameters)}`;
}

/** Makes the tabs and the search box show the address. */
function drawControls() {
  const view = currentView();
  for (const tab of byId("tabs", HTMLElement).querySelectorAll("a")) {
    const name = tab.dataset.table ?? "";
    tab.href = addressOf({ table: name, sort: "", page: "", node: "" });
    tab.ariaCurrent = name === view.table ? "page" : null;
  }
  if (searchBox.value !== view.search) searchBox.value = view.search;
  searchBox.placeholder = TABLES.get(view.table)?.hint ?? "";
}

/** @param {Overview} overview */
export function showOptionalColumns(overview) {
  hiddenColumns = [];
  if (!overview.has_slurm) hiddenColumns.push("slurm");
  if (!overview.has_links) hiddenColumns.push("link");
  if (overview.nodes_with_cards === 0) hiddenColumns.push("gpus");
}

/**
 * @param {HTMLButtonElement} button
 * @param {number} step
 */
function turnPageOnClick(button, step) {
  button.addEventListener("click", () => {
    if (button.ariaDisabled === "true") return;
    shownPage = Math.max(shownPage + step, 1);
    changeView({ page: shownPage === 1 ? "" : `${shownPage}` });
  });
}

export function startTable() {
  const hurry = repeat(refreshTable);
  onViewChange(() => {
    table.ariaBusy = "true";
    drawControls();
    hurry();
  });

  table.rows[0].addEventListener("click", ({ target }) => {
    if (target instanceof HTMLButtonElement) changeView({ sort: target.value, page: "" });
  });
  searchBox.addEventListener("input", () => changeSearch(searchBox.value));
  turnPageOnClick(previousButton, -1);
  turnPageOnClick(nextButton, 1);
}
