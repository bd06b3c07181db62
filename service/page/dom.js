// Builds the page's elements. Text is only ever set as text, never as markup.

/**
 * @param {string} tag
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
 * @template {typeof HTMLElement} T
 * @param {string} id
 * @param {T} type
 */
export function byId(id, type) {
  const element = document.getElementById(id);
  if (!(element instanceof type)) throw new Error(`the page has no #${id}`);
  return /** @type {InstanceType<T>} */ (element);
}

/** @param {number} share From 0 to 1. */
export function meter(share) {
  const filled = make("span");
  filled.style.width = `${Math.min(share || 0, 1) * 100}%`;
  return make("span", "meter", filled);
}

/**
 * A button that opens a node.
 * @param {string} name
 * @param {string} key
 */
export function link(name, key = name) {
  const button = make("button", "link", name);
  button.dataset.node = key;
  return button;
}

/**
 * Replaces what has changed, so that a selection survives, and keeps the focus on its node's button.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function refill(parent, children) {
  const focused = document.activeElement;
  const key = focused instanceof HTMLElement && parent.contains(focused) ? focused.dataset.node : undefined;
  [...parent.children].slice(children.length).forEach((child) => child.remove());
  children.forEach((child, place) => {
    const old = parent.children[place];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  if (key && !focused?.isConnected) {
    [...parent.querySelectorAll("button")].find((button) => button.dataset.node === key)?.focus({ preventScroll: true });
  }
}

/**
 * The service's answer, or an error with its reason.
 * @param {string} path
 * @returns {Promise<any>}
 */
export async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(8000) });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}
