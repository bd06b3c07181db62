// The form that tries a request, and shows the hostfile or the reasons.

import { byId, make } from "./dom.js";
import { badge, formatWhole } from "./nodes.js";

/** @typedef {{name: string, reason: string}} Rejection */

const MAX_REASONS = 12;
const MAX_NAMES = 4;
const MAP_TIMEOUT_MS = 30000;

/**
 * @param {string} state Gives the heading its mark and its colour.
 * @param {string} text
 */
function heading(state, text) {
  return make("h3", "", badge(state, text));
}

/**
 * Such as "n1, n2, n3, n4 and 12 more".
 * @param {Rejection[]} nodes
 */
function namesOf(nodes) {
  const names = nodes.slice(0, MAX_NAMES).map((node) => node.name);
  const unnamed = nodes.length - MAX_NAMES;
  return names.join(", ") + (unnamed > 0 ? ` and ${formatWhole(unnamed)} more` : "");
}

/**
 * Lists each reason with its nodes, the commonest first.
 * @param {Rejection[]} rejected
 */
function reasonList(rejected) {
  const groups = [...Map.groupBy(rejected, (node) => node.reason)];
  groups.sort(([, a], [, b]) => b.length - a.length);

  const list = make("ul");
  for (const [reason, nodes] of groups.slice(0, MAX_REASONS)) {
    list.append(make("li", "", make("strong", "", namesOf(nodes)), `: ${reason}`));
  }
  if (groups.length > MAX_REASONS) {
    list.append(make("li", "quiet", "rollcall map --explain lists the rest."));
  }
  return list;
}

/**
 * The fields that are filled in, as the body of /v1/map.
 * @param {HTMLFormElement} form
 */
function bodyOf(form) {
  /** @type {Record<string, string>} */
  const fields = {};
  for (const [name, value] of new FormData(form)) {
    const text = String(value).trim();
    if (text) fields[name] = text;
  }
  return JSON.stringify(fields);
}

/**
 * Asks the service to place the form's request, and returns the elements that show its answer.
 * @param {HTMLFormElement} form
 */
async function tryRequest(form) {
  const response = await fetch("v1/map", {
    method: "POST",
    body: bodyOf(form),
    signal: AbortSignal.timeout(MAP_TIMEOUT_MS),
  });
  if (response.ok) {
    const hostfile = make("pre", "", await response.text());
    // A long hostfile scrolls, so the keyboard must be able to reach it.
    hostfile.tabIndex = 0;
    return [heading("up", "It fits"), hostfile];
  }

  const { error, rejected } = await response.json();
  if (!rejected) return [heading("down", "The request is refused"), make("pre", "", error.message)];
  const verdict = error.code === "never" ? "It can never fit" : "It does not fit now";
  return [heading("down", verdict), make("p", "", error.message), reasonList(rejected)];
}

export function startRequest() {
  const form = byId("request", HTMLFormElement);
  const answer = byId("answer", HTMLElement);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      answer.replaceChildren(...(await tryRequest(form)));
    } catch {
      answer.replaceChildren(heading("down", "The service does not answer"));
    }
  });
}
