// The form that tries a request, and shows the command and the hostfile, or the reasons.

import { byId, line, make, quietLine } from "./dom.js";
import { badge, counted, formatMoment, formatWhole } from "./format.js";
import { nameCard } from "./people_columns.js";
import { ask, Refusal } from "./service.js";

/** @import { Trial } from "./types.js" */
/** @typedef {{name: string, reason: string}} Rejection */

/** So many reasons, and so many names with each, are shown before the rest is opened. */
const MAX_REASONS = 12;
const MAX_NAMES = 4;
const MAP_TIMEOUT_MS = 30000;

const form = byId("request", HTMLFormElement);
const answer = byId("answer", HTMLElement);

/** It grows with each request and each change, so that a late answer is not shown. */
let revision = 0;
let isUnanswered = false;

/**
 * @param {string} state Gives the heading its mark and its colour.
 * @param {string} text
 */
function heading(state, text) {
  return make("h3", "", badge(state, text));
}

/**
 * Hides the rest of a list behind "and 8 more".
 * @param {number} count
 * @param {string | Node} rest
 */
function more(count, rest) {
  return make("details", "", make("summary", "", `and ${formatWhole(count)} more`), rest);
}

/**
 * @param {string} reason
 * @param {Rejection[]} nodes
 */
function reasonEntry(reason, nodes) {
  const names = nodes.map((node) => node.name);
  const rest = names.splice(MAX_NAMES);
  const entry = make("li", "", make("strong", "", names.join(", ")), `: ${reason}`);
  if (rest.length > 0) entry.append(more(rest.length, rest.join(", ")));
  return entry;
}

/**
 * Lists each reason with its nodes, the commonest first.
 * @param {Rejection[]} rejected
 */
function reasonLists(rejected) {
  const groups = [...Map.groupBy(rejected, (node) => node.reason)];
  groups.sort(([, a], [, b]) => b.length - a.length);
  const entries = groups.map(([reason, nodes]) => reasonEntry(reason, nodes));
  const rest = entries.splice(MAX_REASONS);

  const list = make("ul", "", ...entries);
  return rest.length > 0 ? [list, more(rest.length, make("ul", "", ...rest))] : [list];
}

/**
 * A text with a button that copies it.
 * @param {string} name
 * @param {string} title
 * @param {string} text
 */
function copyable(name, title, text) {
  const block = make("pre", "", text);
  // A long text scrolls, so the keyboard must be able to reach it.
  block.tabIndex = 0;
  const button = make("button", "", "Copy");
  button.ariaLabel = `Copy the ${name}`;
  button.addEventListener("click", () => {
    getSelection()?.selectAllChildren(block);
    // The newer clipboard interface is missing on a page that comes over plain HTTP.
    button.textContent = document.execCommand("copy") ? "Copied" : "Copy it by hand";
  });
  return make("div", `copyable ${name}`, make("div", "heading", title, button), block);
}

/**
 * @param {Trial} trial
 * @param {string} program What the user wants to run, as they would type it.
 */
function fitLines(trial, program) {
  const lines = [heading("up", `It fits, as of ${formatMoment(0)}`)];
  for (const { node, ranks, cards } of trial.picks) {
    const parts = [counted(ranks, "rank"), ...cards.map(nameCard)];
    lines.push(line(make("strong", "", node), `: ${parts.join("; ")}`));
  }
  const unnamed = trial.node_count - trial.picks.length;
  if (unnamed > 0) lines.push(quietLine(`The hostfile has ${counted(unnamed, "more node")}.`));
  if (trial.suspects) {
    lines.push(line(badge("suspect", `It needs nodes that are suspect: ${trial.suspects}`)));
  }
  // The shell in which the line is pasted would act on these itself, and not on the nodes.
  const remote = /[;&|<>]/.test(program) ? `sh -c '${program.replaceAll("'", "'\\''")}'` : program;
  return [
    ...lines,
    copyable("command", "Command", `${trial.command} -- ${remote || "COMMAND"}`),
    quietLine(`The command picks anew, and claims what it gets. ${trial.command_needs}`),
    copyable("hostfile", "Hostfile", trial.hostfile),
  ];
}

/** @param {string} key */
function fieldOf(key) {
  const field = form.elements.namedItem(key);
  return field instanceof HTMLInputElement || field instanceof HTMLSelectElement ? field : null;
}

/**
 * What the form calls a key of a request.
 * @param {string} key
 */
function labelOf(key) {
  return fieldOf(key)?.labels?.[0].querySelector("span")?.textContent ?? key;
}

/**
 * Words a refusal by the form's labels, and marks the field that is at fault. The service names it
 * as in "per_gpu: it needs gpu_mem".
 * @param {string} message
 */
function explainMistake(message) {
  const [, key, rule] = message.match(/^(\w+): (.*)$/s) ?? [];
  const field = key ? fieldOf(key) : null;
  if (!field) return message;
  field.ariaInvalid = "true";
  const otherKey = /(?<=^it needs |^it cannot be used with )\w+$/;
  return `${labelOf(key)}: ${rule.replace(otherKey, (other) => `“${labelOf(other)}”`)}`;
}

/** @param {Refusal} refusal */
function refusalLines({ message, reply }) {
  if (!reply.rejected) {
    return [heading("down", "The request is refused"), make("pre", "", explainMistake(message))];
  }
  const isNever = reply.error.code === "never";
  const verdict = isNever ? "It can never fit" : `It does not fit, as of ${formatMoment(0)}`;
  return [heading("down", verdict), line(message), ...reasonLists(reply.rejected)];
}

/** The fields that are filled in. A list of models becomes one value for each. */
function filledFields() {
  const fields = [];
  for (const [name, value] of new FormData(form)) {
    const texts = name === "gpu_model" ? `${value}`.split(",") : [`${value}`];
    for (const text of texts) {
      if (text.trim()) fields.push([name, text.trim()]);
    }
  }
  return fields;
}

/** @param {Element[]} lines What stands in the answer's place from now on. */
function dropAnswer(...lines) {
  revision += 1;
  isUnanswered = false;
  answer.replaceChildren(...lines);
  for (const field of form.elements) field.ariaInvalid = null;
}

async function tryRequest() {
  dropAnswer(quietLine("Asking the service…"));
  const asked = revision;
  const outcome = await ask("trial", filledFields(), MAP_TIMEOUT_MS).catch((error) => error);
  if (asked !== revision) return;

  if (outcome instanceof Refusal) {
    answer.replaceChildren(...refusalLines(outcome));
  } else if (outcome instanceof Error) {
    isUnanswered = true;
    answer.replaceChildren(heading("down", "The service does not answer"));
  } else {
    answer.replaceChildren(...fitLines(outcome, byId("program", HTMLInputElement).value.trim()));
  }
}

/** This is called whenever the service has answered something else. */
export function retryUnansweredRequest() {
  if (isUnanswered) tryRequest();
}

export function startRequest() {
  form.addEventListener("input", () => dropAnswer());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    tryRequest();
  });
}
