// Keeps the page current, and says when it is not. It asks again only after an answer, so nothing queues.

import { openDetail, showDetail } from "./detail.js";
import { byId, get } from "./dom.js";
import { draw, showMap, startMap } from "./heatmap.js";
import { showFindings, showTotals } from "./overview.js";
import { startRequest } from "./request.js";
import { showTable, startTable } from "./table.js";

const STALE_AFTER_MS = 8000;

let heardAt = performance.now();
let failure = "";

function showFreshness() {
  const age = performance.now() - heardAt;
  const [isStale, banner] = [Boolean(failure) || age > STALE_AFTER_MS, byId("stale", HTMLElement)];
  const message = `What you see is stale: ${failure || "the service is slow to answer"}.`;
  // An alert is read out each time that it changes.
  if (isStale && banner.textContent !== message) banner.textContent = message;
  banner.hidden = !isStale;
  document.body.classList.toggle("is-stale", isStale);
  byId("freshness", HTMLElement).textContent = isStale ? `Last update ${Math.round(age / 1000)} s ago` : "Live";
}

/**
 * @param {number} pause In milliseconds. It grows if the work is slow.
 * @param {() => Promise<void>} work
 */
async function repeat(pause, work) {
  for (;;) {
    const start = performance.now();
    if (!document.hidden) await work();
    const rest = Math.max(pause, Math.min(8 * (performance.now() - start), 4000));
    await new Promise((resolve) => {
      const wake = () => {
        document.removeEventListener("visibilitychange", wake);
        resolve(null);
      };
      document.addEventListener("visibilitychange", wake);
      setTimeout(wake, rest);
    });
  }
}

async function refresh() {
  try {
    const { nodes } = await get("v1/summary");
    [showTotals, showMap, showTable, showDetail].forEach((show) => show(nodes));
    [heardAt, failure] = [performance.now(), ""];
  } catch (error) {
    failure = error instanceof Error && error.name === "Error" ? error.message : "the service does not answer";
  }
  showFreshness();
}

async function examine() {
  try {
    showFindings((await get("v1/findings")).findings);
  } catch {
    byId("finding-count", HTMLElement).textContent = "stale";
  }
}

function startTheme() {
  const root = document.documentElement.dataset;
  root.theme = localStorage.getItem("theme") ?? "";
  byId("theme", HTMLButtonElement).addEventListener("click", () => {
    const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    localStorage.setItem("theme", (root.theme = isDark ? "light" : "dark"));
    draw();
  });
}

document.addEventListener("click", ({ target }) => target instanceof HTMLElement && target.dataset.node && openDetail(target.dataset.node));
startMap(openDetail);
startTable();
startRequest();
repeat(1000, refresh);
repeat(5000, examine);
setInterval(showFreshness, 1000);
startTheme();
