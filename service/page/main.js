// Keeps the page current, and says when it is not. It asks again only after an answer, so nothing
// queues.

import { openDetail, showDetail } from "./detail.js";
import { byId, getJson } from "./dom.js";
import { drawMap, showMap, startMap } from "./heatmap.js";
import { showFindings, showTotals } from "./overview.js";
import { startRequest } from "./request.js";
import { showTable, startTable } from "./table.js";

const STALE_AFTER_MS = 8000;
/** After slow work, the pause is this many times as long as the work, up to the limit below. */
const PAUSE_FACTOR = 8;
const MAX_SLOW_PAUSE_MS = 4000;

let lastAnswerAt = performance.now();
/** Why the last refresh failed. It is empty after a success. */
let failure = "";

function showFreshness() {
  const ageMs = performance.now() - lastAnswerAt;
  const isStale = failure !== "" || ageMs > STALE_AFTER_MS;

  const banner = byId("stale", HTMLElement);
  const message = `What you see is stale: ${failure || "the service is slow to answer"}.`;
  // A screen reader reads an alert out each time that it is set.
  if (isStale && banner.textContent !== message) banner.textContent = message;
  banner.hidden = !isStale;

  document.body.classList.toggle("is-stale", isStale);
  const freshness = isStale ? `Last update ${Math.round(ageMs / 1000)} s ago` : "Live";
  byId("freshness", HTMLElement).textContent = freshness;
}

/**
 * Waits for this long, or until the tab is shown or hidden.
 * @param {number} pauseMs
 * @returns {Promise<void>}
 */
function pause(pauseMs) {
  return new Promise((resolve) => {
    const wake = () => {
      document.removeEventListener("visibilitychange", wake);
      resolve();
    };
    document.addEventListener("visibilitychange", wake);
    setTimeout(wake, pauseMs);
  });
}

/**
 * Does `work` again and again while the tab is shown.
 * @param {number} minPauseMs
 * @param {() => Promise<void>} work
 */
async function repeat(minPauseMs, work) {
  for (;;) {
    const start = performance.now();
    if (!document.hidden) await work();
    const slowPauseMs = Math.min(PAUSE_FACTOR * (performance.now() - start), MAX_SLOW_PAUSE_MS);
    await pause(Math.max(minPauseMs, slowPauseMs));
  }
}

async function refreshNodes() {
  try {
    const { nodes } = await getJson("v1/summary");
    showTotals(nodes);
    showMap(nodes);
    showTable(nodes);
    showDetail(nodes);
    lastAnswerAt = performance.now();
    failure = "";
  } catch (error) {
    // A plain Error is the service's own refusal. The browser's errors have other names.
    const isRefusal = error instanceof Error && error.name === "Error";
    failure = isRefusal ? error.message : "the service does not answer";
  }
  showFreshness();
}

async function refreshFindings() {
  try {
    const { findings } = await getJson("v1/findings");
    showFindings(findings);
  } catch {
    byId("finding-count", HTMLElement).textContent = "stale";
  }
}

/** The theme follows the system's until the user has chosen one. */
function startTheme() {
  const root = document.documentElement.dataset;
  root.theme = localStorage.getItem("theme") ?? "";
  byId("theme", HTMLButtonElement).addEventListener("click", () => {
    const systemIsDark = matchMedia("(prefers-color-scheme: dark)").matches;
    const isDark = root.theme ? root.theme === "dark" : systemIsDark;
    root.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.theme);
    drawMap();
  });
}

// One listener serves every node's button, wherever it is and however often it is replaced.
document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.node) openDetail(target.dataset.node);
});
startMap(openDetail);
startTable();
startRequest();
repeat(1000, refreshNodes);
repeat(5000, refreshFindings);
setInterval(showFreshness, 1000);
startTheme();
