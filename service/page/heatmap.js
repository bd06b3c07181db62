// A cell for each node, filled as far as the node is free. Cells are as large as their number allows.

import { byId } from "./dom.js";
import { amount, describe, key, room } from "./nodes.js";

/** @import { Metric, Row } from "./nodes.js" */

const HEIGHT = 400;
const LARGEST = 108;
const SMALLEST = 6;
/** From this size on, a cell has its name and its figure. */
const LABELLED = 64;

const canvas = byId("map", HTMLCanvasElement);
const caption = byId("caption", HTMLElement);
const choice = byId("metric", HTMLSelectElement);
/** @type {Row[]} */
let nodes = [];
let [cursor, columns, pitch] = [-1, 1, LARGEST];

/** @param {string} name */
function colour(name) {
  canvas.style.color = `var(--${name})`;
  return getComputedStyle(canvas).color;
}

/**
 * @param {CanvasRenderingContext2D} pen
 * @param {Row} node
 * @param {number} side
 * @param {Record<string, string>} colours
 */
function drawCell(pen, node, side, colours) {
  const metric = /** @type {Metric} */ (choice.value);
  const [own, isUp, isLabelled] = [room(node, metric), node.state === "up", pitch >= LABELLED];
  pen.fillStyle = isUp ? colours.track : colours[node.state === "down" ? "down" : "other"];
  // A node that has none of this is neither free nor in use.
  pen.globalAlpha = isUp && !own ? 0.35 : 1;
  pen.fillRect(0, 0, side, side);
  pen.globalAlpha = 1;
  if (own) {
    const height = Math.round((side * own.free) / own.all);
    pen.fillStyle = isLabelled ? colours.soft : colours.free;
    pen.fillRect(0, side - height, side, height);
  }
  if (isLabelled) {
    pen.fillStyle = isUp ? colours.ink : colours.card;
    pen.font = "600 13px system-ui, sans-serif";
    const most = Math.floor(side / 6.5);
    pen.fillText(node.name.length > most ? `…${node.name.slice(1 - most)}` : node.name, side / 2, side / 2 - 3, side - 8);
    pen.font = "12px system-ui, sans-serif";
    pen.fillText(own ? `${amount(metric, own.free)} free` : isUp ? "–" : node.state, side / 2, side / 2 + 14, side - 8);
  } else if (!isUp) {
    const [near, far] = [side * 0.2, side * 0.8];
    const strokes = `M${near} ${far}L${far} ${near}` + (node.state === "down" ? `M${near} ${near}L${far} ${far}` : "");
    [pen.strokeStyle, pen.lineWidth] = [colours.card, Math.max(side / 9, 1)];
    pen.stroke(new Path2D(strokes));
  }
}

export function draw() {
  const [width, ratio] = [canvas.clientWidth, devicePixelRatio];
  const rows = () => Math.ceil(nodes.length / columns);
  columns = Math.max(Math.ceil(width / LARGEST), 1);
  while (rows() * (width / columns) > HEIGHT && width / (columns + 1) >= SMALLEST) columns += 1;
  // Whole device pixels keep small cells sharp.
  pitch = Math.max(Math.floor((width / columns) * ratio), 1) / ratio;
  columns = Math.max(Math.floor(width / pitch), 1);
  [canvas.width, canvas.height] = [width * ratio, Math.max(rows() * pitch * ratio, 1)];
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const colours = Object.fromEntries(["track", "free", "soft", "down", "other", "ink", "card"].map((name) => [name, colour(name)]));
  const side = pitch - Math.max(Math.floor(pitch / 16), 1);
  pen.textAlign = "center";
  nodes.forEach((node, place) => {
    pen.setTransform(ratio, 0, 0, ratio, (place % columns) * pitch * ratio, Math.floor(place / columns) * pitch * ratio);
    drawCell(pen, node, side, colours);
    if (place === cursor) {
      [pen.strokeStyle, pen.lineWidth] = [colours.ink, 2];
      pen.strokeRect(1, 1, side - 2, side - 2);
    }
  });
}

/** @param {number} place */
function point(place) {
  if (place === cursor) return;
  cursor = place;
  caption.textContent = nodes[cursor] ? describe(nodes[cursor]) : "";
  draw();
}

/** @param {MouseEvent} event */
function placeOf({ offsetX, offsetY }) {
  const column = Math.floor(offsetX / pitch);
  return column < columns ? Math.floor(offsetY / pitch) * columns + column : -1;
}

/** @param {Row[]} newest */
export function showMap(newest) {
  nodes = newest;
  draw();
}

/** @param {(key: string) => void} open */
export function startMap(open) {
  const openCursor = () => nodes[cursor] && open(key(nodes[cursor]));
  canvas.addEventListener("mousemove", (event) => point(placeOf(event)));
  canvas.addEventListener("mouseleave", () => point(-1));
  canvas.addEventListener("focus", () => nodes[cursor] || point(0));
  canvas.addEventListener("click", (event) => {
    point(placeOf(event));
    openCursor();
  });
  canvas.addEventListener("keydown", (event) => {
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns, Home: -Infinity, End: Infinity };
    const step = new Map(Object.entries(steps)).get(event.key);
    if (step) point(Math.min(Math.max(cursor + step, 0), nodes.length - 1));
    else if (event.key === "Enter") openCursor();
    else return;
    event.preventDefault();
  });
  choice.addEventListener("change", draw);
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
}
