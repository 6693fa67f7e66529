// Keeps the screen current. When something has changed, it asks for its own address again, gets the parts that differ,
// and puts them in place around whatever the person is doing.

import * as clicks from "./clicks.js";
import { connect } from "./connection.js";
import * as drafts from "./drafts.js";
import { accept, adopt, complete, morph } from "./morph.js";

const app = document.getElementById("app");
const banner = document.getElementById("connection");
const toast = document.getElementById("toast");
const GONE = "The server does not answer, so this may be out of date. Trying again…";
const RESTARTED = "The server has restarted. Open the link that it printed, and this tab goes on.";
const pause = (delay) => new Promise((resume) => setTimeout(resume, delay));
let known = app.cloneNode(true);
let view = document.body.dataset.view;
let toastTimer, refreshing, stale, isBehind;

export function complain(message) {
  toast.textContent = message;
  clearTimeout(toastTimer);
  if (message) toastTimer = setTimeout(() => complain(""), 10_000);
}

function showConnection(problem) {
  if (banner.textContent !== problem) banner.textContent = problem;
  document.body.classList.toggle("lost", Boolean(problem));
}

let drawnHeight = 0; // The scroller's in the last frame. It may have lost room since, and not have caught up.
const isAtEnd = (scroller) => scroller.scrollHeight - scroller.scrollTop - Math.max(drawnHeight, scroller.clientHeight) < 60;

// A key or the wheel starts a glide, which stops if the position is set. For its first frames it is still at the end.
const GLIDE = 400;
const glide = { began: -Infinity, reached: 0 };
const isLeavingEnd = (scroller) => performance.now() - glide.began < GLIDE && scroller.scrollTop <= glide.reached;

function noteGlide({ key, shiftKey, deltaY, target, currentTarget: scroller }) {
  const byKey = ["Home", "PageUp", "ArrowUp"].includes(key) || (key === " " && shiftKey);
  if (deltaY < 0 || (byKey && !target.matches("input, textarea, select"))) Object.assign(glide, { began: performance.now(), reached: scroller.scrollTop });
  glide.reached = Math.min(glide.reached, scroller.scrollTop);
}

// It stays at its end when a growing composer, a banner or a phone's keyboard takes some of its room.
function stick(scroller) {
  drawnHeight = scroller.clientHeight;
  scroller.scrollTop = scroller.scrollHeight;
  for (const name of ["keydown", "wheel", "scroll"]) scroller.addEventListener(name, noteGlide, { passive: true });
  new ResizeObserver(() => {
    if (isAtEnd(scroller)) scroller.scrollTop = scroller.scrollHeight;
    drawnHeight = scroller.clientHeight;
  }).observe(scroller);
}

// What is at its end follows what is added. Anywhere else, what the person is reading stays where it is.
function watchScrolling() {
  const scroller = app.querySelector("[data-stick]");
  if (!scroller) return () => {};
  const atEnd = isAtEnd(scroller) && !isLeavingEnd(scroller) && getSelection().isCollapsed;
  const top = scroller.getBoundingClientRect().top;
  const anchor = [...scroller.querySelectorAll("[id]:not([data-more], :has([id]))")].find((each) => each.getBoundingClientRect().bottom > top);
  const was = anchor?.getBoundingClientRect().top;
  return () => {
    const moved = anchor?.isConnected ? anchor.getBoundingClientRect().top - was : 0;
    if (atEnd) scroller.scrollTop = scroller.scrollHeight;
    else if (Math.abs(moved) >= 1) scroller.scrollTop += moved;
  };
}

// If the focused control goes, the focus goes to what has taken its place, though never to a button.
function watchFocus() {
  const focused = document.activeElement;
  const places = [];
  for (let each = focused; app.contains(each); each = each.parentElement) places.push(each, each.nextElementSibling, each.previousElementSibling);
  return () => {
    if (!places.length || document.activeElement !== document.body) return;
    if (focused.isConnected && !focused.disabled) return focused.focus({ preventScroll: true });
    const next = app.querySelector("[data-focus]") ?? places.find((each) => each?.isConnected && each.checkVisibility() && !each.matches("button"));
    if (next.tabIndex < 0) next.tabIndex = -1;
    next.focus({ preventScroll: true });
  };
}

function show() {
  const [scrolling, focus, controls, typing] = [watchScrolling(), watchFocus(), clicks.watch(), drafts.watch()];
  isBehind = !morph(app, known);
  typing();
  scrolling();
  focus();
  controls();
  document.dispatchEvent(new Event("updated"));
}

async function update() {
  const address = new URL(location.href);
  for (const [name, value] of new URLSearchParams(app.dataset.pin)) if (!address.searchParams.has(name)) address.searchParams.set(name, value);
  const headers = { Accept: "text/html", "Tackroom-Page": "1", "Tackroom-View": view };
  view = ""; // If this fails half way, the next update brings everything.
  const response = await fetch(address, { headers, signal: AbortSignal.timeout(30_000) });
  const text = await response.text();
  if (response.status === 401) return showConnection(RESTARTED);
  const page = new DOMParser().parseFromString(text, "text/html");
  if (!page.getElementById("app")) return showConnection(text.startsWith("{") ? JSON.parse(text).error.message : GONE);
  if (page.documentElement.dataset.project !== document.documentElement.dataset.project) return showConnection("This address now serves another folder. Reload to see it.");
  showConnection("");
  document.title = page.title;
  while (!document.hidden && clicks.isAiming()) await pause(50);
  known = complete(page.getElementById("app"), known);
  view = page.body.dataset.view;
  show();
}

// One update at a time, however many changes ask for one. It resolves once the screen shows all that came before.
export function refresh() {
  stale ??= Promise.withResolvers();
  const { promise } = stale;
  refreshing ??= (async () => {
    while (stale) {
      const [{ resolve }, began] = [stale, performance.now()];
      stale = null;
      await update().catch((error) => (showConnection(GONE), error instanceof TypeError || error instanceof DOMException || console.error(error)));
      resolve();
      if (stale && !document.hidden) await pause(Math.min(performance.now() - began, 500));
    }
    refreshing = null;
  })();
  return promise;
}

// Shows this screen with another query, such as a search or a longer list.
export function go(query) {
  history.replaceState(null, "", query);
  return refresh();
}

app.addEventListener("outdated", ({ target }) => {
  if (target.querySelector(":scope > .outdated")) return;
  const notice = document.getElementById("outdated").content.firstElementChild.cloneNode(true);
  notice.querySelector("span").textContent = target.dataset.seenSays ?? "This has changed since you opened it.";
  notice.querySelector("button").onclick = () => (accept(target), show());
  target.prepend(notice);
});

app.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-more]");
  if (link) event.preventDefault(), go(link.href);
});

document.addEventListener("selectionchange", () => isBehind && getSelection().isCollapsed && refresh());
document.addEventListener("unseen", () => complain("That changed just as you clicked, so nothing was done."));
toast.addEventListener("click", () => complain(""));
setInterval(() => document.hidden || refresh(), 60_000); // For "5 min ago".

// By then every script of this screen has run.
document.addEventListener("DOMContentLoaded", () => {
  document.body.classList.add("ready");
  if (document.activeElement === document.body) app.querySelector("[autofocus]")?.focus();
});

adopt(app, known);
drafts.restore();
app.querySelectorAll("[data-stick]").forEach(stick);
connect((topics) => {
  if (!topics) showConnection(banner.textContent || GONE);
  if (!topics || banner.textContent || topics.includes("") || (!document.hidden && topics.includes(app.dataset.topic))) refresh();
});
refresh();
