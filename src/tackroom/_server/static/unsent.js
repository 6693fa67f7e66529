// Text that has lost its field. It shows on every screen until the person discards it.

const PREFIX = `unsent ${JSON.stringify(document.documentElement.dataset.project)} `;
const stores = [localStorage, sessionStorage];
const shown = new Set();

export function keep(text, why, store = localStorage) {
  try {
    store.setItem(PREFIX + text, why);
  } catch {
    // It is too large to outlast this screen.
  }
}

export const forget = (text) => stores.forEach((store) => store.removeItem(PREFIX + text));

export function show(text, why) {
  keep(text, why);
  if (shown.has(text)) return;
  shown.add(text);
  const box = document.getElementById("rescued").content.firstElementChild.cloneNode(true);
  box.querySelector("span").textContent = why;
  box.querySelector("textarea").value = text;
  box.querySelector("button").onclick = () => (forget(text), shown.delete(text), box.remove());
  document.getElementById("notices").append(box);
}

for (const [key, why] of stores.flatMap(Object.entries)) if (key.startsWith(PREFIX)) show(key.slice(PREFIX.length), why);
