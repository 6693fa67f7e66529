// What has been typed or chosen in a form stays until it is sent: through updates, reloads and a closed tab.
// A tab's own draft comes first, so that two tabs on one screen do not take each other's.

const stores = [sessionStorage, localStorage];
const restored = new WeakSet();
const isTicked = (field) => field.type === "checkbox" || field.type === "radio";
const isText = (field) => field.matches("textarea, input:not([type]), input[type=text]");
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
  keep(key, isText(field) && field.value === field.defaultValue ? null : valueOf(field));
}

export const kept = (key) => sessionStorage.getItem(key) ?? localStorage.getItem(key);

export function keep(key, value) {
  for (const store of stores) {
    try {
      value === null ? store.removeItem(key) : store.setItem(key, value);
    } catch {
      store.removeItem(key); // It is too large to keep, and an older one must not come back in its place.
    }
  }
}

export const forget = (field) => keep(keyOf(field), null);

export function restore() {
  for (const field of document.querySelectorAll("input, textarea, select")) {
    if (restored.has(field) && field.tagName !== "SELECT") continue;
    const key = keyOf(field);
    const draft = key && (sessionStorage.getItem(key) ?? (restored.has(field) ? null : localStorage.getItem(key)));
    restored.add(field);
    if (draft === null || draft === valueOf(field)) continue;
    if (isTicked(field)) field.checked = draft === "true";
    else if (field.tagName !== "SELECT" || [...field.options].some((option) => option.value === draft)) field.value = draft;
    if (isText(field)) field.closest("details")?.setAttribute("open", "");
  }
}

// After a send. What was typed while it was under way is still a draft.
export function clear(field, sent) {
  if (!keyOf(field) && !isText(field)) return;
  if (valueOf(field) !== sent) {
    if (isText(field) && !field.defaultValue && field.value.startsWith(sent)) field.setRangeText("", 0, sent.length);
    return save(field);
  }
  forget(field);
  if (isTicked(field)) field.checked = field.defaultChecked;
  else field.value = defaultOf(field);
}

// Call it before an update, and its result after. Gives the fields with unsent text that the update has removed.
export function watch() {
  const fields = [...document.querySelectorAll("#app :is(input, textarea, select)[name]")].filter((field) => isText(field) || field.options);
  const untouched = fields.filter((field) => field.value === defaultOf(field));
  const typed = fields.filter((field) => isText(field) && !untouched.includes(field) && !field.form?.matches("[aria-busy], [data-filter]"));
  return () => {
    // A browser no longer shows the server's value in a field that the person or a script has once set.
    for (const field of untouched) if (field.value !== defaultOf(field)) field.value = defaultOf(field);
    restore();
    return typed.filter((field) => !field.isConnected);
  };
}

document.addEventListener("input", ({ target }) => {
  if (target.type === "radio") for (const other of target.form?.elements ?? []) if (other.name === target.name) save(other);
  save(target);
});
