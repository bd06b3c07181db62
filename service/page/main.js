// Starts the page's parts, keeps the overview current, and says when it is not.

import { changeView, currentView } from "./address.js";
import { startDetail } from "./detail.js";
import { byId, setText } from "./dom.js";
import { showFindings, startFindings } from "./findings.js";
import { drawMap, isMetric, showMap, startMap } from "./heatmap.js";
import { retryUnansweredRequest, startRequest } from "./request.js";
import { ask, causeOf, repeat } from "./service.js";
import { isTable, showOptionalColumns, startTable } from "./table.js";
import { showPrivacy, startToken } from "./token.js";
import { showTotals } from "./totals.js";

/** @import { Overview } from "./types.js" */

const STALE_AFTER_MS = 8000;

let lastAnswerAt = performance.now();
/** Why the last refresh failed. It is empty after a success. */
let failure = "";

function showFreshness() {
  const ageMs = performance.now() - lastAnswerAt;
  const isStale = failure !== "" || ageMs > STALE_AFTER_MS;

  const banner = byId("stale", HTMLElement);
  const cause = failure || "the service is slow to answer";
  if (isStale) setText(banner, `What you see is stale: ${cause}.`);
  banner.hidden = !isStale;

  document.body.classList.toggle("is-stale", isStale);
  const freshness = isStale ? `Last update ${Math.round(ageMs / 1000)} s ago` : "Live";
  setText(byId("freshness", HTMLElement), freshness);
}

/**
 * Chooses the table and the metric, where the address names none. A cluster in which most nodes
 * have cards starts with those.
 * @param {Overview} overview
 */
function completeView({ nodes_with_cards: nodesWithCards, totals }) {
  const isAboutCards = nodesWithCards > 0 && nodesWithCards >= totals.nodes / 2;
  const { table, metric } = currentView();
  if (!isTable(table)) changeView({ table: isAboutCards ? "cards" : "nodes" });
  if (!isMetric(metric)) changeView({ metric: isAboutCards ? "gpus" : "cores" });
}

async function refreshOverview() {
  try {
    /** @type {Overview} */
    const overview = await ask("overview");
    showOptionalColumns(overview);
    completeView(overview);
    showTotals(overview.totals);
    showMap(overview.nodes);
    showFindings(overview);
    showPrivacy(overview);
    retryUnansweredRequest();
    lastAnswerAt = performance.now();
    failure = "";
  } catch (error) {
    failure = causeOf(error);
  }
  showFreshness();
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

startTheme();
repeat(refreshOverview);
startMap();
startFindings();
startTable();
startDetail();
startRequest();
startToken();
setInterval(showFreshness, 1000);
