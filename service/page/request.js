// The form that tries a request, and shows the hostfile or the reasons.

import { byId, make } from "./dom.js";
import { badge, whole } from "./nodes.js";

const MOST_REASONS = 12;
const MOST_NAMES = 4;

/** @param {{name: string, reason: string}[]} rejected */
function reasons(rejected) {
  const groups = [...Map.groupBy(rejected, (node) => node.reason)].sort(([, a], [, b]) => b.length - a.length);
  const entries = groups.slice(0, MOST_REASONS).map(([reason, alike]) => {
    const more = alike.length > MOST_NAMES ? ` and ${whole(alike.length - MOST_NAMES)} more` : "";
    return make("li", "", make("strong", "", alike.slice(0, MOST_NAMES).map((node) => node.name).join(", ") + more), `: ${reason}`);
  });
  return make("ul", "", ...entries, groups.length > MOST_REASONS ? make("li", "quiet", "rollcall map --explain lists the rest.") : "");
}

/** @param {HTMLFormElement} form */
async function ask(form) {
  const filled = [...new FormData(form)].map(([name, value]) => [name, `${value}`.trim()]).filter(([, value]) => value);
  const body = JSON.stringify(Object.fromEntries(filled));
  const response = await fetch("v1/map", { method: "POST", body, signal: AbortSignal.timeout(30000) });
  if (response.ok) return [make("h3", "", badge("up", "It fits")), Object.assign(make("pre", "", await response.text()), { tabIndex: 0 })];
  const { error, rejected } = await response.json();
  if (!rejected) return [make("h3", "", badge("down", "The request is refused")), make("pre", "", error.message)];
  return [make("h3", "", badge("down", error.code === "never" ? "It can never fit" : "It does not fit now")), make("p", "", error.message), reasons(rejected)];
}

export function startRequest() {
  const [form, answer] = [byId("request", HTMLFormElement), byId("answer", HTMLElement)];
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    answer.replaceChildren(...(await ask(form).catch(() => [make("h3", "", badge("down", "The service does not answer"))])));
  });
}
