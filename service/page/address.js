// Keeps the view in the page's address, so that it survives a reload and can be sent to someone.

import { make } from "./dom.js";

/**
 * What is shown. A part that is empty has its default.
 * @typedef {Record<"table" | "search" | "sort" | "page" | "metric" | "node", string>} View
 */

/** @type {(keyof View)[]} */
const PARTS = ["table", "search", "sort", "page", "metric", "node"];
/** The history's state in an entry that was made by opening a node. */
const OPENED_NODE = "opened a node";
/** Browsers ignore a page that changes its address too often, so typing must pause first. */
const TYPING_PAUSE_MS = 300;

/** @type {(() => void)[]} */
const listeners = [];
let view = readAddress();
let typingTimer = 0;

function readAddress() {
  const parameters = new URLSearchParams(location.search);
  const parts = PARTS.map((part) => [part, parameters.get(part) ?? ""]);
  return /** @type {View} */ (Object.fromEntries(parts));
}

export function currentView() {
  return view;
}

/**
 * The address of the current view with some changes.
 * @param {Partial<View>} changes
 */
export function addressOf(changes) {
  const parts = Object.entries({ ...view, ...changes });
  return `?${new URLSearchParams(parts.filter(([, value]) => value))}`;
}

/** @param {() => void} listener It is called at once too. */
export function onViewChange(listener) {
  listeners.push(listener);
  listener();
}

/** @param {View} newView */
function show(newView) {
  clearTimeout(typingTimer);
  view = newView;
  for (const listener of listeners) listener();
}

function rewriteAddress() {
  history.replaceState(history.state, "", addressOf({}));
}

/**
 * Changes the view in a way that Back does not undo.
 * @param {Partial<View>} changes
 */
export function changeView(changes) {
  show({ ...view, ...changes });
  rewriteAddress();
}

/** @param {string} search */
export function changeSearch(search) {
  show({ ...view, search, page: "" });
  typingTimer = setTimeout(rewriteAddress, TYPING_PAUSE_MS);
}

/**
 * Goes to another view, from which Back returns.
 * @param {string} address
 * @param {string | null} state
 */
function goTo(address, state) {
  rewriteAddress();
  history.pushState(state, "", address);
  show(readAddress());
}

/** @param {string} node */
export function openNode(node) {
  if (view.node) changeView({ node });
  else goTo(addressOf({ node }), OPENED_NODE);
}

/** Goes back if the node was opened here, so that closing it leaves no entry in the history. */
export function closeNode() {
  if (history.state === OPENED_NODE) history.back();
  else changeView({ node: "" });
}

/**
 * A link that opens a node's dialog.
 * @param {string} node
 */
export function nodeLink(node) {
  const link = make("a", "node", node);
  link.href = addressOf({ node });
  link.dataset.node = node;
  return link;
}

addEventListener("popstate", () => show(readAddress()));

// One listener serves all links to other views, and spares them a reload.
addEventListener("click", (event) => {
  const link = event.target instanceof Element ? event.target.closest("a") : null;
  const wantsAnotherTab = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!link || wantsAnotherTab) return;
  event.preventDefault();
  if (link.dataset.node) openNode(link.dataset.node);
  else if (!link.ariaCurrent) goTo(link.href, null);
});
