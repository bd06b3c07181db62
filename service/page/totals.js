// The totals, which are those of `rollcall status`.

import { byId, make, meter, updateChildren } from "./dom.js";
import { badge, formatAmount, formatWhole, UNKNOWN } from "./format.js";

/** @import { Amount, Metric, Totals } from "./types.js" */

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
    if (state !== "up") others.append(make("li", "", badge(state, `${formatWhole(count)} ${state}`)));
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

/** @param {Totals} totals */
export function showTotals(totals) {
  const { cores, bytes, gpus, unknown_gpus: unknownGpus } = totals.room;
  const tiles = [
    statesTile(totals),
    freeTile("Cores free", "cores", cores),
    freeTile("Memory free", "bytes", bytes),
  ];
  if (gpus || unknownGpus > 0) {
    const gpuTile = freeTile("GPUs free", "gpus", gpus);
    if (unknownGpus > 0) {
      const remark = badge("unknown", `${formatWhole(unknownGpus)} more unknown`);
      gpuTile.append(make("ul", "", make("li", "", remark)));
    }
    tiles.push(gpuTile);
  }
  updateChildren(byId("totals", HTMLElement), tiles);
}
