// Keeps the page current. The server's stream says that something changed, and the page fetches itself again.
import { morph } from "./morph.js";
import { answersMissingFrom, showAnswer } from "./questions.js";
import { keepingSteady } from "./steady.js";

const TICK_MS = 3000;
const RECONNECT_MS = 2000;
const LEAST_REST_MS = 200;
const MOST_LOG_CHUNKS = 5000;

const main = document.getElementById("main");
const log = document.getElementById("log");
let stream = null;
let isStale = false;
let isRefreshing = false;
let endRest = () => {};
let isUrgent = false;

function showConnection(state, label) {
  const indicator = document.getElementById("connection");
  if (indicator.textContent !== label) Object.assign(indicator, { className: state, textContent: label });
}

export function showLocalTimes(root) {
  const today = new Date().toDateString();
  for (const time of root.querySelectorAll("time")) {
    const moment = new Date(time.dateTime);
    const day = moment.toDateString() === today ? {} : { month: "short", day: "numeric" };
    const second = "exact" in time.dataset ? { second: "2-digit" } : {};
    time.textContent = moment.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", ...second });
    time.title = moment.toLocaleString();
  }
}

async function fetchAndMorph() {
  const address = location.href;
  const response = await fetch(address, { headers: { "Dispatch-Refresh": "1" } }).catch(() => null);
  if (response?.status === 401) return showConnection("failed", "Locked: open the new link");
  if (response?.status === 404) return showConnection("failed", "No longer in the store");
  const html = response?.ok && (await response.text().catch(() => null));
  if (!html) return showConnection("waiting", "Reconnecting");
  if (stream?.readyState === EventSource.OPEN) showConnection("completed", "Live");
  const fresh = new DOMParser().parseFromString(html, "text/html");
  const answers = await answersMissingFrom(fresh);
  if (address !== location.href) return;
  const focusedId = document.activeElement.closest("a[data-item]")?.closest("[id]").id;
  showLocalTimes(fresh);
  document.title = fresh.title;
  keepingSteady(() => {
    for (const [question, answer] of answers) showAnswer(question, answer);
    for (const id of ["places", "main"]) morph(document.getElementById(id), fresh.getElementById(id));
  });
  // The focus follows a card into its new column.
  if (focusedId && document.activeElement === document.body) {
    document.getElementById(focusedId)?.querySelector("a[data-item]")?.focus({ preventScroll: true });
  }
}

export async function refresh({ atOnce = false } = {}) {
  isStale = true;
  isUrgent ||= atOnce;
  if (atOnce) endRest();
  if (isRefreshing) return;
  isRefreshing = true;
  try {
    while (isStale) {
      isStale = isUrgent = false;
      const started = performance.now();
      await fetchAndMorph();
      // A page that is costly to make rests longer, so that watching never takes the store from the fleet.
      const rest = isUrgent ? 0 : Math.max(LEAST_REST_MS, 4 * (performance.now() - started));
      await new Promise((resolve) => {
        endRest = resolve;
        setTimeout(resolve, rest);
      });
    }
  } finally {
    isRefreshing = false;
  }
}

function appendToLog(chunk) {
  const text = log.querySelector("pre");
  const wasAtEnd = text.scrollHeight - text.scrollTop - text.clientHeight < 24;
  const piece = document.createElement("span");
  piece.dataset.source = log.dataset.stage ? `attempt ${chunk.attempt}` : chunk.stage;
  piece.textContent = chunk.text;
  if (piece.dataset.source !== (text.lastElementChild?.dataset.source ?? "attempt 1")) piece.className = "new-source";
  text.append(piece);
  if (text.childElementCount > MOST_LOG_CHUNKS) {
    text.firstElementChild.remove();
    log.querySelector("[data-if-cut]").hidden = false;
  }
  if (wasAtEnd) text.scrollTop = text.scrollHeight;
  log.dataset.after = chunk.id;
}

function connect() {
  stream?.close();
  // Browsers allow six connections to a host, so a hidden tab gives its own back.
  if (document.hidden) return;
  const wanted = { run: main.dataset.run, revision: main.dataset.revision, stage: log?.dataset.stage, log_after: log?.dataset.after };
  const opened = new EventSource(`/api/stream?${new URLSearchParams(Object.entries(wanted).filter(([, value]) => value))}`);
  stream = opened;
  opened.addEventListener("open", () => showConnection("completed", "Live"));
  opened.addEventListener("changed", () => refresh());
  opened.addEventListener("log", (event) => appendToLog(JSON.parse(event.data)));
  opened.addEventListener("error", () => {
    // The browser's own retry would ask for the log from the old place. The refresh finds out what is wrong.
    opened.close();
    refresh();
    setTimeout(() => stream === opened && connect(), RECONNECT_MS);
  });
}

export function followTheStore() {
  if (!("revision" in main.dataset)) return;
  log?.querySelector("pre").scrollTo(0, Number.MAX_SAFE_INTEGER);
  connect();
  document.addEventListener("visibilitychange", connect);
  let ticks = 0;
  setInterval(() => {
    // A hidden tab looks only now and then, for the count in its title.
    const isSlow = document.hidden || main.dataset.ticks === "slowly";
    if ("ticks" in main.dataset && (!isSlow || ++ticks % 10 === 0)) refresh();
  }, TICK_MS);
}
