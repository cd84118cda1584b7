// Keeps a page fresh, and moves it through time. The gateway renders every page; this only fetches one and merges it
// into what is shown. An element with `data-key` is the same as the one with that key in the next rendering, and one
// with `data-keep` has content that belongs to this script.

const LEAST_REFRESH_GAP_MS = 1000;
const RETRY_MS = 2000;
const SILENCE_MS = 35000;
const FETCH_PATIENCE_MS = 60000;
const MOST_LOG_CHARACTERS = 500000;
const UNREACHABLE = "The gateway cannot be reached, so this page may be out of date. Trying again…";
const CUT_OFF = "The gateway cannot reach NATS, so this page may be out of date.";

const slider = /** @type {HTMLInputElement} */ (document.getElementById("slider"));
const isLive = () => !new URLSearchParams(location.search).get("at");

/**
 * @param {string} id
 * @param {string} text
 */
function say(id, text) {
  const element = document.getElementById(id);
  if (element && element.textContent !== text) element.textContent = text;
}

// Merging

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? (node.getAttribute("data-key") ?? node.getAttribute("id")) : null);

/**
 * Changes only what differs, so that focus, selection, scrolling and typed text stay.
 * @param {Node} shown
 * @param {Node} fresh
 */
function merge(shown, fresh) {
  if (!(shown instanceof Element && fresh instanceof Element)) {
    if (shown.nodeValue !== fresh.nodeValue) shown.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
  }
  if (!shown.hasAttribute("data-keep")) mergeChildren(shown, fresh);
}

/**
 * @param {Element} shown
 * @param {Element} fresh
 */
function mergeChildren(shown, fresh) {
  const wanted = [...fresh.childNodes];
  const unclaimed = [...shown.childNodes];
  const children = wanted.map((child) => {
    const place = unclaimed.findIndex((old) => old.nodeName === child.nodeName && keyOf(old) === keyOf(child));
    const [old] = place < 0 ? [] : unclaimed.splice(place, 1);
    if (old) merge(old, child);
    return old ?? child;
  });
  for (const old of unclaimed) old.remove();
  // Moving an element takes focus and selection from it, so the others move round the one that has them.
  const held = [document.activeElement, getSelection()?.anchorNode ?? null];
  let next = shown.firstChild;
  for (const child of children) {
    if (child === next || held.some((node) => child.contains(node))) next = child.nextSibling;
    else shown.insertBefore(child, next);
  }
}

// Fetching

/** The last index that the gateway has announced. */
let head = 0;
let fetching = false;
let timer = 0;
let restUntil = 0;
let dragging = false;

/** One request at a time. If the address changes meanwhile, only the newest is asked for next. */
async function refresh() {
  clearTimeout(timer);
  timer = 0;
  if (fetching) return;
  fetching = true;
  const [address, started] = [location.href, performance.now()];
  let failed = false;
  try {
    const answer = await fetch(address, { signal: AbortSignal.timeout(FETCH_PATIENCE_MS) });
    const fresh = new DOMParser().parseFromString(await answer.text(), "text/html");
    if (fresh.getElementById("sign-in")) return location.reload();
    if (!fresh.getElementById("slider")) throw new Error("not a page of the gateway");
    show(fresh, address === location.href);
  } catch {
    failed = true;
    say("connection", UNREACHABLE);
  }
  fetching = false;
  // A page that is slow to make is asked for less often.
  restUntil = performance.now() + Math.max(LEAST_REFRESH_GAP_MS, 4 * (performance.now() - started));
  if (address !== location.href) refresh();
  else if (failed) refreshSoon(RETRY_MS);
  else catchUp();
}

/**
 * @param {Document} fresh
 * @param {boolean} isNewest whether it is of the present address
 */
function show(fresh, isNewest) {
  const handle = slider.value;
  document.title = fresh.title;
  merge(document.body, fresh.body);
  slider.value = isNewest && !dragging ? slider.defaultValue : handle;
  say("connection", warning);
  followLog();
}

/** @param {number} delay */
function refreshSoon(delay) {
  if (!timer && !document.hidden) timer = setTimeout(refresh, Math.max(delay, restUntil - performance.now()));
}

function catchUp() {
  if (fetching) return;
  if (isLive() && head > Number(document.body.dataset.index)) refreshSoon(0);
  else if (document.querySelector("[data-retry]")) refreshSoon(RETRY_MS);
}

// Hearing of changes

/** @type {EventSource | undefined} */
let changes;
let watchdog = 0;
let warning = "";

function listen() {
  changes?.close();
  clearTimeout(watchdog);
  // A browser has few connections to one host, so a hidden page gives its own up.
  if (document.hidden) return;
  changes = new EventSource("/ui/changes");
  watchdog = setTimeout(loseContact, SILENCE_MS);
  changes.onerror = loseContact;
  changes.onmessage = (message) => {
    /** @type {{index: number, cutOff: boolean}} */
    const news = JSON.parse(message.data);
    clearTimeout(watchdog);
    watchdog = setTimeout(loseContact, SILENCE_MS);
    // After a break, or when the log has gone backwards, an index no longer says whether the page is current.
    if (warning === UNREACHABLE || news.index < head) refreshSoon(0);
    head = news.index;
    warning = news.cutOff ? CUT_OFF : "";
    say("connection", warning);
    if (!isLive() && !dragging) slider.max = String(head);
    catchUp();
  };
}

function loseContact() {
  changes?.close();
  clearTimeout(watchdog);
  watchdog = setTimeout(listen, RETRY_MS);
  warning = UNREACHABLE;
  say("connection", warning);
  // The stream also ends with its token, and only a page can tell the two apart.
  refreshSoon(0);
}

// Moving through time

let lastMove = -Infinity;

/**
 * Moves in quick succession are one entry in the browser's history.
 * @param {string} address
 */
function move(address) {
  if (address === location.href) return;
  if (performance.now() - lastMove < 1000) history.replaceState(null, "", address);
  else history.pushState(null, "", address);
  lastMove = performance.now();
  refresh();
}

/** @param {number | null} index `null` is now */
function moveTo(index) {
  const address = new URL(location.href);
  if (index === null) address.searchParams.delete("at");
  else address.searchParams.set("at", String(index));
  slider.value = index === null ? slider.max : String(index);
  move(address.href);
}

/** @param {number} events */
function step(events) {
  const index = Math.max(slider.valueAsNumber + events, Number(slider.min));
  moveTo(index > Number(slider.max) ? null : index);
}

slider.addEventListener("input", () => moveTo(slider.value === slider.max ? null : slider.valueAsNumber));
slider.addEventListener("pointerdown", () => {
  dragging = true;
});
for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, () => {
    dragging = false;
  });
}
addEventListener("popstate", refresh);

addEventListener("click", (event) => {
  const { target } = event;
  if (!(target instanceof Element) || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  const [link, track] = [target.closest("a"), target.closest("svg.track")];
  if (link?.hasAttribute("data-move")) {
    event.preventDefault();
    move(link.href);
  } else if (!link && track instanceof SVGElement) {
    const { page, from = "", to = "" } = track.dataset;
    const { left, width } = track.getBoundingClientRect();
    const time = Date.parse(from) + ((Date.parse(to) - Date.parse(from)) * (event.clientX - left)) / width;
    location.assign(`${page}?at=${new Date(time).toISOString()}`);
  }
});

/** @type {Record<string, () => void>} */
const KEYS = {
  "[": () => step(-1),
  "]": () => step(1),
  n: () => moveTo(null),
  t: () => slider.focus(),
  "/": () => (document.getElementById("filter") ?? document.getElementById("find"))?.focus(),
};

addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.matches("input:not([type=range]), select");
  const modified = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const action = KEYS[event.key];
  if (!action || typing || modified) return;
  event.preventDefault();
  action();
});

// Task logs

/** @type {{pane: HTMLElement | null, stop: AbortController}} */
let log = { pane: null, stop: new AbortController() };

function followLog() {
  const pane = document.hidden ? null : document.getElementById("log");
  if (pane === log.pane) return;
  log.stop.abort();
  log = { pane, stop: new AbortController() };
  if (pane) keepReading(pane, log.stop.signal);
}

/**
 * @param {HTMLElement} pane
 * @param {AbortSignal} signal
 */
async function keepReading(pane, signal) {
  for (let delay = RETRY_MS; !signal.aborted; delay = Math.min(2 * delay, SILENCE_MS)) {
    try {
      const answer = await fetch(pane.dataset.key ?? "", { signal });
      if (answer.status === 404 && pane.hasAttribute("data-ended")) {
        say("log-state", `No output: ${await answer.text()}`);
        return;
      }
      if (!answer.ok || !answer.body) throw new Error(await answer.text());
      pane.replaceChildren();
      say("log-state", "Following.");
      const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) append(pane, chunk.value);
      say("log-state", "The task has ended.");
      return;
    } catch (error) {
      if (!signal.aborted) say("log-state", `No output: ${error instanceof Error ? error.message : error}`);
      await new Promise((resume) => setTimeout(resume, delay));
    }
  }
}

/** @type {WeakMap<HTMLElement, string>} */
const unwritten = new WeakMap();

/**
 * Output is laid out once a frame at most, however fast it comes.
 * @param {HTMLElement} pane
 * @param {string} text
 */
function append(pane, text) {
  if (!unwritten.has(pane)) requestAnimationFrame(() => write(pane));
  unwritten.set(pane, ((unwritten.get(pane) ?? "") + text).slice(-MOST_LOG_CHARACTERS));
}

/** @param {HTMLElement} pane */
function write(pane) {
  const atEnd = pane.scrollHeight - pane.scrollTop - pane.clientHeight < 24;
  pane.append(visible(unwritten.get(pane) ?? ""));
  unwritten.delete(pane);
  let excess = (pane.textContent ?? "").length - MOST_LOG_CHARACTERS;
  while (excess > 0 && pane.firstChild instanceof Text) {
    const oldest = pane.firstChild;
    const cut = Math.min(excess, oldest.length);
    if (cut === oldest.length) oldest.remove();
    else oldest.deleteData(0, cut);
    excess -= cut;
  }
  if (atEnd) pane.scrollTop = pane.scrollHeight;
}

/**
 * Drops colour codes, and shows other control characters as their signs.
 * @param {string} text
 */
function visible(text) {
  /** @param {string} control */
  const sign = (control) => (control < " " ? String.fromCharCode(0x2400 + control.charCodeAt(0)) : "\ufffd");
  return text.replace(/[^\P{Cc}\t\n\r]/gu, sign).replace(/\u241b\[[\d;]*m/g, "");
}

function attend() {
  listen();
  followLog();
}

document.addEventListener("visibilitychange", attend);
attend();
