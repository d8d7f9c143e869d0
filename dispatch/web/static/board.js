import { listenForKeys } from "./keys.js";
import { followTheStore, refresh, showLocalTimes } from "./live.js";
import { reportClick, sendMove, showEarlierWarnings } from "./moves.js";
import { watchThePointer } from "./steady.js";

function switchTheme() {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const chosen = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  // Choosing what the system has means following it again.
  root.dataset.theme = chosen === system ? "" : chosen;
  localStorage.setItem("dispatch-theme", root.dataset.theme);
}

// Opened as /runs/last, the page must not turn into another run under someone's hand.
function pinTheRun() {
  const { run } = document.getElementById("main").dataset;
  if (run) history.replaceState(null, "", location.pathname.replace(/^\/runs\/[^/]+/, `/runs/${run}`) + location.search + location.hash);
}

function applyFilters(form) {
  // An empty choice is still a choice; only an empty search is left out of the address.
  const filled = [...new FormData(form)].filter(([name, value]) => value !== "" || name !== "search");
  history.replaceState(null, "", location.pathname + (filled.length ? `?${new URLSearchParams(filled)}` : ""));
  refresh({ atOnce: true });
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.getAttribute("method") === "post") sendMove(event.target, event.submitter);
  else applyFilters(event.target);
});
document.addEventListener("input", ({ target }) => {
  if (target.form?.matches("[data-submits-itself]")) applyFilters(target.form);
});
document.getElementById("theme").addEventListener("click", switchTheme);

pinTheRun();
showLocalTimes(document);
document.querySelector(".tabs [aria-current]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
showEarlierWarnings();
watchThePointer(reportClick);
listenForKeys();
followTheStore();
