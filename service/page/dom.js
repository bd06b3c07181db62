// Builds the page's elements. Text is only ever set as text, never as markup.

/**
 * A new HTML element.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {(string | Node)[]} children
 */
export function make(tag, className = "", ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * The element of index.html with this id, which must be of this type.
 * @template {typeof HTMLElement} T
 * @param {string} id
 * @param {T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no #${id}`);
  return /** @type {InstanceType<T>} */ (element);
}

/**
 * A bar that is partly filled.
 * @param {number} share From 0 to 1. The NaN of 0 / 0 counts as 0.
 */
export function meter(share) {
  const filled = make("span");
  filled.style.width = `${Math.min(share || 0, 1) * 100}%`;
  return make("span", "meter", filled);
}

/**
 * A line of its own, within a cell or an entry.
 * @param {(string | Node)[]} children
 */
export function line(...children) {
  return make("div", "", ...children);
}

/**
 * A line in small, grey print.
 * @param {(string | Node)[]} children
 */
export function quietLine(...children) {
  return make("div", "quiet", ...children);
}

/**
 * Sets an element's text, unless it has that already. A screen reader reads a live region out each
 * time that it is set.
 * @param {Element} element
 * @param {string} text
 */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Makes `parent` look as if it had these children. The elements that it has are changed and not
 * replaced, so that a click, the focus and selected text outlive the update. A child with a
 * `data-key` follows that key to its new place.
 * @param {Element} parent
 * @param {Node[]} children
 */
export function updateChildren(parent, children) {
  const focused = document.activeElement;
  matchChildren(parent, children);
  // An element that has moved has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    focused.focus({ preventScroll: true });
  }
}

/** @param {Node | undefined} node */
function keyOf(node) {
  return node instanceof HTMLElement ? node.dataset.key : undefined;
}

/**
 * @param {Element} parent
 * @param {Node[]} models
 */
function matchChildren(parent, models) {
  const before = [...parent.childNodes];
  const byKey = Map.groupBy(before, keyOf);
  const after = models.map((model) => {
    const existing = byKey.get(keyOf(model))?.shift();
    if (existing?.nodeName !== model.nodeName) return model;
    matchNode(existing, model);
    return existing;
  });

  const staying = new Set(after);
  for (const child of before) {
    if (!staying.has(child)) child.remove();
  }
  let next = parent.firstChild;
  for (const child of after) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * @param {Node} node
 * @param {Node} model It is of the same kind.
 */
function matchNode(node, model) {
  if (node.isEqualNode(model)) return;
  if (!(node instanceof Element && model instanceof Element)) {
    node.nodeValue = model.nodeValue;
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    // The page's security policy forbids to set a style as an attribute.
    if (name === "style" && node instanceof HTMLElement) node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  matchChildren(node, [...model.childNodes]);
}

/** A menu may swallow the release of a button, so no wait for that is longer than this. */
const LONGEST_PRESS_MS = 1500;
let pressIsOver = Promise.resolve();

addEventListener("pointerdown", () => {
  pressIsOver = new Promise((resolve) => {
    // The click comes after the release, and must still find its element in place.
    addEventListener("pointerup", () => setTimeout(resolve), { once: true });
    setTimeout(resolve, LONGEST_PRESS_MS);
  });
});

/** Waits until no button or finger is down, so that nothing moves away from under a click. */
export function whenNotPressed() {
  return pressIsOver;
}
