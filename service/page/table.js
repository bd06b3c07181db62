// The table of nodes: sorted, searched, and a page at a time.

import { byId, make, meter, nodeButton, updateChildren } from "./dom.js";
import { badge, formatRoom, formatWhole, nodeKey, roomOf } from "./nodes.js";

/** @import { Metric, NodeSummary } from "./nodes.js" */
/** @typedef {string | number | null} SortKey */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(node: NodeSummary) => SortKey} sortKey It is null where the value is unknown.
 * @property {(node: NodeSummary) => (string | Node)[]} cell
 */
/** @typedef {{column: Column, isAscending: boolean}} Sorting */

const PAGE_SIZE = 25;
/** A node that is not up has only this many columns, and its reason fills the rest. */
const ALWAYS_SHOWN_COLUMNS = 2;
const UNKNOWN = "–";
/** Puts n2 before n10. */
const NAME_ORDER = new Intl.Collator("en", { numeric: true });

/**
 * @param {string} title
 * @param {Metric} metric
 * @returns {Column}
 */
function freeColumn(title, metric) {
  return {
    title,
    sortKey: (node) => roomOf(node, metric)?.free ?? null,
    cell: (node) => {
      const room = roomOf(node, metric);
      return room ? [meter(room.free / room.all), formatRoom(metric, room)] : [UNKNOWN];
    },
  };
}

/** @type {Column[]} */
const COLUMNS = [
  {
    title: "Node",
    sortKey: (node) => node.name,
    cell: (node) => [nodeButton(node.name, nodeKey(node))],
  },
  {
    title: "State",
    sortKey: (node) => node.state,
    cell: (node) => [badge(node.state)],
  },
  freeColumn("Cores free", "cores"),
  freeColumn("Memory free", "bytes"),
  freeColumn("GPUs free", "gpus"),
  {
    title: "GPU",
    sortKey: (node) => node.gpu_model,
    cell: (node) => [node.gpu_model ?? UNKNOWN],
  },
  {
    title: "GFLOP/s",
    sortKey: (node) => node.speeds["flops.node"] ?? null,
    cell: (node) => [node.speeds["flops.node"]?.toFixed(0) ?? UNKNOWN],
  },
  {
    title: "CPU",
    sortKey: (node) => node.model,
    cell: (node) => [node.model ?? UNKNOWN],
  },
];

const table = byId("nodes", HTMLTableElement);
const searchBox = byId("search", HTMLInputElement);
const previousButton = byId("previous", HTMLButtonElement);
const nextButton = byId("next", HTMLButtonElement);

/** @type {NodeSummary[]} */
let nodes = [];
/**
 * Until the user sorts, the nodes stand in the order of the host list.
 * @type {Sorting | null}
 */
let sorting = null;
/** The index of the first row that is shown. */
let firstRow = 0;

/** The nodes that have every word of the search box. */
function matchingNodes() {
  const words = searchBox.value.toLowerCase().split(/\s+/).filter(Boolean);
  if (words.length === 0) return nodes;
  return nodes.filter((node) => {
    const fields = [node.name, node.state, node.reason, node.model, node.gpu_model];
    const text = fields.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
}

/**
 * What is unknown comes last in either direction.
 * @param {SortKey} a
 * @param {SortKey} b
 * @param {boolean} isAscending
 */
function compareKeys(a, b, isAscending) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  const areNumbers = typeof a === "number" && typeof b === "number";
  const order = areNumbers ? a - b : NAME_ORDER.compare(`${a}`, `${b}`);
  return isAscending ? order : -order;
}

/**
 * @param {NodeSummary[]} unsorted
 * @param {Sorting} by
 */
function sorted(unsorted, { column, isAscending }) {
  const keyed = unsorted.map((node) => ({ node, key: column.sortKey(node) }));
  keyed.sort((a, b) => compareKeys(a.key, b.key, isAscending));
  return keyed.map(({ node }) => node);
}

/** @param {NodeSummary} node */
function tableRow(node) {
  const isUp = node.state === "up";
  const row = make("tr");
  for (const column of isUp ? COLUMNS : COLUMNS.slice(0, ALWAYS_SHOWN_COLUMNS)) {
    row.append(make("td", "", ...column.cell(node)));
  }
  if (!isUp) {
    const reason = make("td", "quiet", node.reason ?? "");
    reason.colSpan = COLUMNS.length - ALWAYS_SHOWN_COLUMNS;
    reason.title = node.reason ?? "";
    row.append(reason);
  }
  return row;
}

/**
 * Says which rows are shown, and offers the pages before and after them.
 * @param {number} shownCount
 * @param {number} matchCount
 */
function drawPager(shownCount, matchCount) {
  const from = formatWhole(firstRow + 1);
  const to = formatWhole(firstRow + shownCount);
  byId("range", HTMLElement).textContent =
    matchCount > 0 ? `${from} to ${to} of ${formatWhole(matchCount)}` : "No node matches.";

  previousButton.disabled = firstRow === 0;
  nextButton.disabled = firstRow + PAGE_SIZE >= matchCount;
  const hasOnePage = matchCount <= PAGE_SIZE;
  previousButton.hidden = hasOnePage;
  nextButton.hidden = hasOnePage;
}

function drawTable() {
  const matching = matchingNodes();
  const startOfLastPage = (Math.ceil(matching.length / PAGE_SIZE) - 1) * PAGE_SIZE;
  firstRow = Math.max(Math.min(firstRow, startOfLastPage), 0);

  const ordered = sorting ? sorted(matching, sorting) : matching;
  const shown = ordered.slice(firstRow, firstRow + PAGE_SIZE);
  updateChildren(table.tBodies[0], shown.map(tableRow));
  drawPager(shown.length, matching.length);
}

/** @param {number} row */
function showFromRow(row) {
  firstRow = row;
  drawTable();
}

/**
 * Sorts by a column, or turns the order round if it was sorted by already. Numbers start with the
 * largest, and words with the first.
 * @param {Column} column
 * @param {Element} header
 */
function sortBy(column, header) {
  const hasNumbers = nodes.some((node) => typeof column.sortKey(node) === "number");
  const isAscending = sorting?.column === column ? !sorting.isAscending : !hasNumbers;
  sorting = { column, isAscending };

  for (const other of table.rows[0].cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  showFromRow(0);
}

/** @param {NodeSummary[]} newest */
export function showTable(newest) {
  nodes = newest;
  drawTable();
}

export function startTable() {
  for (const column of COLUMNS) {
    const header = make("th", "", make("button", "link", column.title));
    header.addEventListener("click", () => sortBy(column, header));
    table.rows[0].append(header);
  }
  searchBox.addEventListener("input", () => showFromRow(0));
  previousButton.addEventListener("click", () => showFromRow(firstRow - PAGE_SIZE));
  nextButton.addEventListener("click", () => showFromRow(firstRow + PAGE_SIZE));
}
