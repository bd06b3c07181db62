// The totals, which are those of `rollcall status`.

import { byId, make, meter, updateChildren } from "./dom.js";
import { badge, counted, formatAmount, formatWhole, UNKNOWN } from "./format.js";

/** @import { Amount, Metric, Room, Totals } from "./types.js" */

/**
 * A tile that shows a part of a whole.
 * @param {string} title
 * @param {string} part
 * @param {string} whole
 * @param {Element[]} footer
 */
function tile(title, part, whole, ...footer) {
  return make(
    "div",
    "panel",
    make("p", "quiet", title),
    make("strong", "", part),
    make("span", "quiet", ` of ${whole}`),
    ...footer,
  );
}

/** @param {Totals} totals */
function statesTile({ nodes, states }) {
  const others = make("ul");
  for (const [state, count] of Object.entries(states)) {
    if (state === "up") continue;
    others.append(make("li", "", badge(state, `${formatWhole(count)} ${state}`)));
  }
  return tile("Nodes up", formatWhole(states.up ?? 0), formatWhole(nodes), others);
}

/**
 * @param {string} title
 * @param {Metric} metric
 * @param {Amount | null} amount
 */
function freeTile(title, metric, amount) {
  if (!amount) return tile(title, UNKNOWN, UNKNOWN);
  const { free, total } = amount;
  return tile(title, formatAmount(metric, free), formatAmount(metric, total), meter(free / total));
}

/**
 * What is not counted among the GPUs, since it is unknown.
 * @param {Room} room
 */
function unknownGpus({ unknown_gpus: cards, nodes_with_unlisted_gpus: nodes }) {
  const remarks = [];
  if (cards > 0) remarks.push(`${formatWhole(cards)} more unknown`);
  if (nodes > 0) remarks.push(`unknown on ${counted(nodes, "node")}`);
  return remarks.map((remark) => make("li", "", badge("unknown", remark)));
}

/** @param {Totals} totals */
export function showTotals(totals) {
  const { room } = totals;
  const tiles = [
    statesTile(totals),
    freeTile("Cores free", "cores", room.cores),
    freeTile("Memory free", "bytes", room.bytes),
  ];
  const unknown = unknownGpus(room);
  if (room.gpus || unknown.length > 0) {
    const gpuTile = freeTile("GPUs free", "gpus", room.gpus);
    gpuTile.append(make("ul", "", ...unknown));
    tiles.push(gpuTile);
  }
  updateChildren(byId("totals", HTMLElement), tiles);
}
