// What has been typed or chosen in a form stays until it is sent: through updates, reloads and a closed tab.
// A tab's own draft comes first, so that two tabs on one screen do not take each other's.

import * as unsent from "./unsent.js";

const restored = new WeakSet();
const ours = new Set(); // The keys of this screen's drafts that were typed in this tab.
const borrowed = new Map(); // By key, those that another tab left.
const displaced = new BroadcastChannel("displaced drafts"); // A tab that shows one of these takes it for its own.
const underWay = new Set();
const sentValues = new WeakMap();
const LEFT = "You left while this was being sent, so it may not have arrived.";
const isTicked = (field) => field.type === "checkbox" || field.type === "radio";
const isText = (field) => field.matches("textarea, input:not([type]), input[type=text]");
const showsSaved = (field) => field.defaultValue || field.form?.matches("[data-edits]");
const holdsMessage = (field) => field.name && isText(field) && !showsSaved(field) && field.value;
const isNew = (field) => holdsMessage(field) || (keyOf(field) && valueOf(field) !== (sentValues.get(field) ?? defaultOf(field)));
export const hasNews = (form) => [...form.elements].some(isNew);
export const valueOf = (field) => (isTicked(field) ? String(field.checked) : field.value);

// The value that the server gave it.
export function defaultOf(field) {
  if (field.tagName === "SELECT") return (field.querySelector("[selected]") ?? field.options[0])?.value ?? "";
  return isTicked(field) ? String(field.defaultChecked) : field.defaultValue;
}

function keyOf(field) {
  const form = field.form;
  if (!field.name || !form?.getAttribute("id") || form.matches("[data-filter]")) return null;
  if (field.matches("button, [type=hidden], [type=file], [type=password]")) return null;
  const screen = form.dataset.draft ?? location.pathname;
  return JSON.stringify([document.documentElement.dataset.project, screen, form.getAttribute("id"), field.name, isTicked(field) && field.value]);
}

export function save(field) {
  const key = keyOf(field);
  if (!key) return;
  restored.add(field);
  keep(key, valueOf(field) === defaultOf(field) ? null : valueOf(field));
}

function put(store, key, value) {
  try {
    value === null ? store.removeItem(key) : store.setItem(key, value);
  } catch {
    store.removeItem(key); // It is too large to keep, and an older one must not come back in its place.
  }
}

// This tab's draft, or else the last that any tab left.
export function kept(key) {
  const own = sessionStorage.getItem(key);
  own === null ? borrowed.set(key, localStorage.getItem(key)) : ours.add(key);
  return own ?? borrowed.get(key);
}

// A tab takes away only the draft that it shows.
export function keep(key, value) {
  const was = sessionStorage.getItem(key) ?? borrowed.get(key) ?? null;
  if (value === was) return;
  borrowed.delete(key);
  put(sessionStorage, key, value);
  ours.add(key);
  const last = localStorage.getItem(key);
  if (value !== null && last !== null && last !== was) displaced.postMessage([key, last]);
  if (value !== null || last === was) put(localStorage, key, value);
}

displaced.onmessage = ({ data: [key, draft] }) => {
  if (borrowed.get(key) !== draft) return;
  put(sessionStorage, key, draft);
  ours.add(key);
};

const forget = (field) => keyOf(field) && keep(keyOf(field), null);

export function restore() {
  for (const field of document.querySelectorAll("input, textarea, select")) {
    if (restored.has(field) && field.tagName !== "SELECT") continue;
    const key = keyOf(field);
    const draft = key && (restored.has(field) ? sessionStorage.getItem(key) : kept(key));
    restored.add(field);
    if (draft === null || draft === valueOf(field)) continue;
    if (isTicked(field)) field.checked = draft === "true";
    else if (field.tagName !== "SELECT" || [...field.options].some((option) => option.value === draft)) field.value = draft;
    if (isText(field)) field.closest("details")?.setAttribute("open", "");
  }
}

function reset(field) {
  forget(field);
  if (isTicked(field)) field.checked = field.defaultChecked;
  else field.value = defaultOf(field);
}

// For a send. A message leaves its field at once, so that the next can begin, and the other fields wait for `arrived`.
export function take(form) {
  const messages = new Map([...form.elements].filter(holdsMessage).map((field) => [field, field.value]));
  for (const field of messages.keys()) reset(field);
  const rest = [...form.elements].filter(keyOf).map((field) => [field, valueOf(field)]);
  for (const [field, value] of rest) sentValues.set(field, value);
  for (const text of messages.values()) unsent.keep(text, LEFT, sessionStorage);
  underWay.add(messages);

  function end() {
    for (const [field, value] of rest) if (sentValues.get(field) === value) sentValues.delete(field);
    for (const text of messages.values()) unsent.forget(text);
    return underWay.delete(messages);
  }

  return {
    arrived() {
      end();
      for (const [field, sent] of rest) valueOf(field) === sent ? reset(field) : save(field);
    },
    failed() {
      const isFree = form.isConnected && ![...form.elements].some(holdsMessage);
      for (const [field, text] of end() ? messages : []) {
        if (isFree) (field.value = text), save(field);
        else unsent.show(text, "This was not sent.");
      }
    },
  };
}

// What is typed from now on belongs to the same form on another screen.
export function carry(form, screen) {
  const typed = [...form.elements].filter(holdsMessage);
  typed.forEach(forget);
  form.dataset.draft = screen;
  typed.forEach(save);
}

// Call it before an update, and its result after. Text whose field the update has removed is shown.
export function watch() {
  const fields = [...document.querySelectorAll("#app :is(input, textarea, select)[name]")].filter((field) => isText(field) || field.options);
  const untouched = fields.filter((field) => field.value === defaultOf(field));
  const typed = fields.filter((field) => isText(field) && !untouched.includes(field) && !field.form?.matches("[data-filter]") && !(showsSaved(field) && field.form?.ariaBusy));
  return () => {
    // A browser no longer shows the server's value in a field that the person or a script has once set.
    for (const field of untouched) if (field.value !== defaultOf(field)) field.value = defaultOf(field);
    restore();
    for (const field of typed) if (!field.isConnected) unsent.show(field.value, "What you were writing in has gone. Here is your text."), forget(field);
  };
}

addEventListener("pagehide", () => {
  for (const messages of underWay) messages.forEach((text) => unsent.keep(text, LEFT));
  for (const key of ours) if (localStorage.getItem(key) === null) put(localStorage, key, sessionStorage.getItem(key));
});

document.addEventListener("input", ({ target }) => {
  if (target.type === "radio") for (const other of target.form?.elements ?? []) if (other.name === target.name) save(other);
  save(target);
});
