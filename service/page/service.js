// Asks the service, once or again and again.

import { whenNotPressed } from "./dom.js";

const TIMEOUT_MS = 8000;
const MIN_PAUSE_MS = 1000;
/** After slow work, the pause is this many times as long as the work, up to the limit below. */
const PAUSE_FACTOR = 8;
const MAX_PAUSE_MS = 4000;

/** The service has answered, with a refusal. */
export class Refusal extends Error {
  /** @param {any} reply */
  constructor(reply) {
    super(reply.error.message);
    this.reply = reply;
  }
}

/**
 * Why a request has failed, as a part of a sentence.
 * @param {unknown} error
 */
export function causeOf(error) {
  return error instanceof Refusal ? error.message : "the service does not answer";
}

export function storedToken() {
  return localStorage.getItem("token") ?? "";
}

/** @param {string} token */
export function storeToken(token) {
  localStorage.setItem("token", token);
}

/**
 * Fetches some of the page's data. It throws a `Refusal`, or the browser's own error.
 * @param {string} name
 * @param {string[][] | Record<string, string>} parameters
 * @returns {Promise<any>}
 */
export async function ask(name, parameters = {}, timeoutMs = TIMEOUT_MS) {
  const token = storedToken();
  const response = await fetch(`page/${name}.json?${new URLSearchParams(parameters)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(timeoutMs),
  });
  const reply = await response.json();
  if (!response.ok) throw new Refusal(reply);
  await whenNotPressed();
  return reply;
}

/**
 * Does `work` again and again while the tab is shown. It starts only when it has ended, so nothing
 * queues. The function that is returned has it done again as soon as possible.
 * @param {() => Promise<void>} work It must not throw.
 */
export function repeat(work) {
  let isWantedAgain = false;
  let endPause = () => {};

  function hurry() {
    isWantedAgain = true;
    endPause();
  }

  async function loop() {
    for (;;) {
      isWantedAgain = false;
      const start = performance.now();
      if (!document.hidden) await work();
      if (isWantedAgain) continue;

      const pauseMs = Math.min(PAUSE_FACTOR * (performance.now() - start), MAX_PAUSE_MS);
      await new Promise((resolve) => {
        endPause = () => resolve(null);
        setTimeout(endPause, Math.max(pauseMs, MIN_PAUSE_MS));
      });
    }
  }

  document.addEventListener("visibilitychange", hurry);
  loop();
  return hurry;
}
