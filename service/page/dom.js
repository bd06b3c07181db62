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
 * A button that opens a node's dialog.
 * @param {string} name
 * @param {string} key The node's name in a path.
 */
export function nodeButton(name, key = name) {
  const button = make("button", "link", name);
  button.dataset.node = key;
  return button;
}

/**
 * Gives `parent` these children. Only those that differ are replaced, so that selected text stays
 * selected. If a node's button had the focus, its replacement gets it.
 * @param {Element} parent
 * @param {Element[]} children
 */
export function updateChildren(parent, children) {
  const focused = document.activeElement;
  const hadFocus = focused instanceof HTMLElement && parent.contains(focused);
  const focusedKey = hadFocus ? focused.dataset.node : undefined;

  for (const surplus of [...parent.children].slice(children.length)) surplus.remove();
  for (const [index, child] of children.entries()) {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  }

  if (focusedKey && !focused?.isConnected) {
    const buttons = [...parent.querySelectorAll("button")];
    const replacement = buttons.find((button) => button.dataset.node === focusedKey);
    replacement?.focus({ preventScroll: true });
  }
}

const FETCH_TIMEOUT_MS = 8000;

/**
 * Asks the service. If it refuses, this throws an error with its message.
 * @param {string} path
 * @returns {Promise<any>}
 */
export async function getJson(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(FETCH_TIMEOUT_MS) });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}
