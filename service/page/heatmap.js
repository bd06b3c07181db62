// A cell for each node, filled as far as the node is free. Cells are as large as their number
// allows. Sizes are in CSS pixels.

import { changeView, currentView, onViewChange, openNode } from "./address.js";
import { byId, setText } from "./dom.js";
import { describe, formatAmount, UNKNOWN } from "./format.js";

/** @import { Condition, Metric } from "./types.js" */
/** @typedef {Record<string, string>} Colours */

/** The map grows taller than this only when its cells are as small as they get. */
const PREFERRED_HEIGHT = 400;
const MAX_PITCH = 108;
const MIN_PITCH = 6;
/** From this pitch on, a cell shows its node's name and figure. */
const LABELLED_PITCH = 64;
/** About how wide a letter of a node's name is. */
const LETTER_WIDTH = 6.5;
/** The variables of style.css that the map is drawn with. */
const COLOUR_NAMES = ["track", "free", "soft", "down", "other", "mark", "ink", "card"];
/** The largest side of the corner that marks a finding. */
const MAX_CORNER = 22;
const NO_CELL = -1;

const canvas = byId("map", HTMLCanvasElement);
const caption = byId("caption", HTMLElement);
const metricChoice = byId("metric", HTMLSelectElement);

/** @type {Condition[]} */
let nodes = [];
/** The index of the cell that the mouse or the keyboard points at. */
let cursor = NO_CELL;
let drawnMetric = "";
let columns = 1;
/** The distance from one cell to the next. */
let pitch = MAX_PITCH;

/** A canvas cannot use CSS variables, so each is resolved through the element's own colour. */
function readColours() {
  /** @type {Colours} */
  const colours = {};
  for (const name of COLOUR_NAMES) {
    canvas.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(canvas).color;
  }
  return colours;
}

function rowCount() {
  return Math.ceil(nodes.length / columns);
}

/** Chooses the columns and the pitch, and gives the canvas the size that they need. */
function layOut() {
  const width = canvas.clientWidth;
  columns = Math.max(Math.ceil(width / MAX_PITCH), 1);
  while (rowCount() * (width / columns) > PREFERRED_HEIGHT && width / (columns + 1) >= MIN_PITCH) {
    columns += 1;
  }
  // Whole device pixels keep small cells sharp.
  pitch = Math.max(Math.floor((width / columns) * devicePixelRatio), 1) / devicePixelRatio;
  columns = Math.max(Math.floor(width / pitch), 1);

  canvas.width = width * devicePixelRatio;
  canvas.height = Math.max(rowCount() * pitch * devicePixelRatio, 1);
}

/**
 * Writes a node's name, and one more line under it.
 * @param {CanvasRenderingContext2D} pen
 * @param {number} side
 * @param {string} name
 * @param {string} secondLine
 */
function drawLabel(pen, side, name, secondLine) {
  // Names differ most at their ends, so a long one loses its start.
  const maxLetters = Math.floor(side / LETTER_WIDTH);
  const shortName = name.length > maxLetters ? `…${name.slice(1 - maxLetters)}` : name;
  const middle = side / 2;
  const maxWidth = side - 8;

  pen.font = "600 13px system-ui, sans-serif";
  pen.fillText(shortName, middle, middle - 3, maxWidth);
  pen.font = "12px system-ui, sans-serif";
  pen.fillText(secondLine, middle, middle + 14, maxWidth);
}

/**
 * Marks a small cell by shape as well as colour: a cross if its node is down, or else a slash.
 * @param {CanvasRenderingContext2D} pen
 * @param {number} side
 * @param {boolean} isDown
 */
function drawMark(pen, side, isDown) {
  const near = side * 0.2;
  const far = side * 0.8;
  const slash = `M${near} ${far}L${far} ${near}`;
  const backslash = `M${near} ${near}L${far} ${far}`;
  pen.lineWidth = Math.max(side / 9, 1);
  pen.stroke(new Path2D(isDown ? slash + backslash : slash));
}

/**
 * Marks a node that is up and has a finding: by a corner, and a suspect by a frame too.
 * @param {CanvasRenderingContext2D} pen
 * @param {number} side
 * @param {boolean} isSuspect
 * @param {Colours} colours
 */
function drawFindingMark(pen, side, isSuspect, colours) {
  const corner = Math.min(side * (isSuspect ? 1 : 0.6), MAX_CORNER);
  pen.fillStyle = colours.mark;
  pen.fill(new Path2D(`M${side - corner} 0H${side}V${corner}Z`));
  if (isSuspect) {
    const width = Math.min(Math.ceil(side / 12), 3);
    pen.strokeStyle = colours.mark;
    pen.lineWidth = width;
    pen.strokeRect(width / 2, width / 2, side - width, side - width);
  }
}

/**
 * The node's state. One that is up is `unknown` if it has not told how much of the metric is free.
 * @param {Condition} node
 * @param {Metric} metric
 */
function stateOf({ state, room }, metric) {
  const hasNone = metric === "gpus" && room.unknown_gpus + room.nodes_with_unlisted_gpus === 0;
  return state === "up" && !room[metric] && !hasNone ? "unknown" : state;
}

/**
 * Draws one node, with the origin at its cell's top left corner.
 * @param {CanvasRenderingContext2D} pen
 * @param {Condition} node
 * @param {number} side
 * @param {Colours} colours
 */
function drawCell(pen, node, side, colours) {
  const metric = /** @type {Metric} */ (metricChoice.value);
  const room = node.room[metric];
  const state = stateOf(node, metric);
  const isUp = state === "up";
  const isDown = state === "down";
  const isLabelled = pitch >= LABELLED_PITCH;

  if (isUp) pen.fillStyle = colours.track;
  else pen.fillStyle = isDown ? colours.down : colours.other;
  // A node that has none of this metric is neither free nor in use, so it is faint.
  pen.globalAlpha = isUp && !room ? 0.35 : 1;
  pen.fillRect(0, 0, side, side);
  pen.globalAlpha = 1;

  if (room) {
    const height = Math.round((side * room.free) / room.total);
    pen.fillStyle = isLabelled ? colours.soft : colours.free;
    pen.fillRect(0, side - height, side, height);
  }

  if (isLabelled) {
    const withoutRoom = isUp ? UNKNOWN : state;
    pen.fillStyle = isUp ? colours.ink : colours.card;
    drawLabel(pen, side, node.node, room ? `${formatAmount(metric, room.free)} free` : withoutRoom);
  } else if (!isUp) {
    pen.strokeStyle = colours.card;
    drawMark(pen, side, isDown);
  }
  if (isUp && node.faults.length > 0) drawFindingMark(pen, side, node.is_suspect, colours);
}

export function drawMap() {
  drawnMetric = metricChoice.value;
  layOut();
  const pen = canvas.getContext("2d");
  if (!pen) return;
  const colours = readColours();
  const gap = Math.max(Math.floor(pitch / 16), 1);
  const side = pitch - gap;
  const scale = devicePixelRatio;

  pen.textAlign = "center";
  for (const [index, node] of nodes.entries()) {
    const left = (index % columns) * pitch;
    const top = Math.floor(index / columns) * pitch;
    pen.setTransform(scale, 0, 0, scale, left * scale, top * scale);
    drawCell(pen, node, side, colours);
    if (index === cursor) {
      pen.strokeStyle = colours.ink;
      pen.lineWidth = 2;
      pen.strokeRect(1, 1, side - 2, side - 2);
    }
  }
}

/** @param {boolean} isAnnounced Whether a screen reader should read it out. */
function drawCaption(isAnnounced) {
  caption.ariaLive = isAnnounced ? "polite" : "off";
  setText(caption, nodes[cursor] ? describe(nodes[cursor]) : "");
}

/** @param {number} index */
function moveCursor(index) {
  if (index === cursor) return;
  cursor = index;
  drawCaption(true);
  drawMap();
}

/** @param {MouseEvent} event */
function cellUnder({ offsetX, offsetY }) {
  const column = Math.floor(offsetX / pitch);
  const row = Math.floor(offsetY / pitch);
  return column < columns ? row * columns + column : NO_CELL;
}

/**
 * How many cells a key moves the cursor. It is 0 for a key that does not.
 * @param {string} key
 */
function stepOf(key) {
  const steps = new Map([
    ["ArrowLeft", -1],
    ["ArrowRight", 1],
    ["ArrowUp", -columns],
    ["ArrowDown", columns],
    ["Home", -Infinity],
    ["End", Infinity],
  ]);
  return steps.get(key) ?? 0;
}

/** @param {string} name */
export function isMetric(name) {
  return [...metricChoice.options].some((option) => option.value === name);
}

/** @param {Condition[]} newest */
export function showMap(newest) {
  nodes = newest;
  drawCaption(false);
  drawMap();
}

export function startMap() {
  function openNodeAtCursor() {
    if (nodes[cursor]) openNode(nodes[cursor].node);
  }

  canvas.addEventListener("mousemove", (event) => moveCursor(cellUnder(event)));
  canvas.addEventListener("mouseleave", () => {
    // The keyboard goes on from the node whose dialog now covers the map.
    if (!currentView().node) moveCursor(NO_CELL);
  });
  canvas.addEventListener("focus", () => {
    if (!nodes[cursor]) moveCursor(0);
  });
  canvas.addEventListener("click", (event) => {
    moveCursor(cellUnder(event));
    openNodeAtCursor();
  });
  canvas.addEventListener("keydown", (event) => {
    const step = stepOf(event.key);
    if (step !== 0) {
      event.preventDefault();
      moveCursor(Math.min(Math.max(cursor + step, 0), nodes.length - 1));
    } else if (event.key === "Enter") {
      event.preventDefault();
      openNodeAtCursor();
    }
  });

  metricChoice.addEventListener("change", () => changeView({ metric: metricChoice.value }));
  onViewChange(() => {
    const { metric } = currentView();
    if (isMetric(metric) && metric !== metricChoice.value) metricChoice.value = metric;
    if (metricChoice.value !== drawnMetric) drawMap();
  });
  addEventListener("resize", drawMap);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawMap);
}
