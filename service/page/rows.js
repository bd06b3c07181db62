// Turns rows of data into rows of a table, by a list of columns.

import { make } from "./dom.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} name What the service and the address call the column.
 * @property {string} title
 * @property {(row: Row) => (string | Node)[]} cell It is empty if there is nothing to say.
 * @property {boolean} [startsWithLargest] Whether the first click sorts in falling order.
 */

/**
 * @template Row
 * @typedef {object} TableKind
 * @property {Column<Row>[]} columns
 * @property {(row: Row) => string} keyOf It tells the rows apart from one update to the next.
 */

/**
 * @template Row
 * @param {TableKind<Row>} kind
 * @param {Row[]} rows
 */
export function makeRows({ columns, keyOf }, rows) {
  return rows.map((row) => {
    const element = make("tr");
    element.dataset.key = keyOf(row);
    for (const column of columns) {
      const cell = make("td", column.name, ...column.cell(row));
      // On a narrow screen, each cell shows its title.
      cell.dataset.title = column.title;
      element.append(cell);
    }
    return element;
  });
}

/**
 * A whole table of one node's rows, which needs no column for the node.
 * @template Row
 * @param {TableKind<Row>} kind
 * @param {Row[]} rows
 */
export function makeTableOfNode(kind, rows) {
  const columns = kind.columns.filter((column) => column.name !== "node");
  const headers = columns.map((column) => make("th", column.name, column.title));
  return make(
    "table",
    "",
    make("thead", "", make("tr", "", ...headers)),
    make("tbody", "", ...makeRows({ ...kind, columns }, rows)),
  );
}
