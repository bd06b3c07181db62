// The table of nodes: sorted, searched, and a page at a time.

import { byId, link, make, meter, refill } from "./dom.js";
import { amount, badge, key, room, whole } from "./nodes.js";

/** @import { Metric, Row } from "./nodes.js" */
/** @typedef {{title: string, value: (node: Row) => string | number | null | undefined, cell: (node: Row) => (string | Node)[]}} Column */

const PAGE = 25;
const ORDER = new Intl.Collator("en", { numeric: true });

/**
 * @param {string} title
 * @param {Metric} metric
 * @returns {Column}
 */
function freeColumn(title, metric) {
  const cell = (/** @type {Row} */ node) => {
    const own = room(node, metric);
    return own ? [meter(own.free / own.all), `${amount(metric, own.free)} of ${amount(metric, own.all)}`] : ["–"];
  };
  return { title, value: (node) => room(node, metric)?.free, cell };
}

/** @type {Column[]} */
const COLUMNS = [
  { title: "Node", value: (node) => node.name, cell: (node) => [link(node.name, key(node))] },
  { title: "State", value: (node) => node.state, cell: (node) => [badge(node.state)] },
  freeColumn("Cores free", "cores"),
  freeColumn("Memory free", "bytes"),
  freeColumn("GPUs free", "gpus"),
  { title: "GPU", value: (node) => node.gpu_model, cell: (node) => [node.gpu_model ?? "–"] },
  { title: "GFLOP/s", value: (node) => node.speeds["flops.node"], cell: (node) => [node.speeds["flops.node"]?.toFixed(0) ?? "–"] },
  { title: "CPU", value: (node) => node.model, cell: (node) => [node.model ?? "–"] },
];

const table = byId("nodes", HTMLTableElement);
const search = byId("search", HTMLInputElement);
const [previous, next] = [byId("previous", HTMLButtonElement), byId("next", HTMLButtonElement)];
/** @type {Row[]} */
let nodes = [];
/** @type {{column: Column, sign: number} | null} */
let order = null;
let first = 0;

/**
 * What is unknown comes last either way.
 * @param {Row[]} rows
 * @param {{column: Column, sign: number}} by
 */
function sorted(rows, { column, sign }) {
  const keyed = rows.map((node) => ({ node, value: column.value(node) ?? null }));
  keyed.sort(({ value: a }, { value: b }) => {
    if (a === null || b === null) return Number(a === null) - Number(b === null);
    return sign * (typeof a === "number" && typeof b === "number" ? a - b : ORDER.compare(`${a}`, `${b}`));
  });
  return keyed.map(({ node }) => node);
}

/** @param {Row} node */
function row(node) {
  const isUp = node.state === "up";
  const cells = COLUMNS.slice(0, isUp ? undefined : 2).map((column) => make("td", "", ...column.cell(node)));
  const reason = Object.assign(make("td", "quiet", node.reason ?? ""), { colSpan: COLUMNS.length - 2, title: node.reason });
  return make("tr", "", ...cells, ...(isUp ? [] : [reason]));
}

function draw() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = nodes.filter((node) => {
    const text = words.length ? [node.name, node.state, node.reason, node.model, node.gpu_model].join(" ").toLowerCase() : "";
    return words.every((word) => text.includes(word));
  });
  first = Math.max(Math.min(first, Math.ceil(found.length / PAGE - 1) * PAGE), 0);
  const shown = (order ? sorted(found, order) : found).slice(first, first + PAGE);
  refill(table.tBodies[0], shown.map(row));
  const range = `${whole(first + 1)} to ${whole(first + shown.length)} of ${whole(found.length)}`;
  byId("range", HTMLElement).textContent = found.length ? range : "No node matches.";
  [previous.disabled, next.disabled] = [first === 0, first + PAGE >= found.length];
  previous.hidden = next.hidden = found.length <= PAGE;
}

/** @param {Row[]} newest */
export function showTable(newest) {
  nodes = newest;
  draw();
}

export function startTable() {
  const turnTo = (/** @type {number} */ place) => {
    first = place;
    draw();
  };
  const titles = COLUMNS.map((column) => {
    const title = make("th", "", make("button", "link", column.title));
    title.addEventListener("click", () => {
      const isNumber = nodes.some((node) => typeof column.value(node) === "number");
      order = { column, sign: order?.column === column ? -order.sign : isNumber ? -1 : 1 };
      titles.forEach((other) => other.removeAttribute("aria-sort"));
      title.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
      turnTo(0);
    });
    return title;
  });
  table.rows[0].append(...titles);
  search.addEventListener("input", () => turnTo(0));
  previous.addEventListener("click", () => turnTo(first - PAGE));
  next.addEventListener("click", () => turnTo(first + PAGE));
}
