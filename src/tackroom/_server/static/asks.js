// Answers a question, and tells the person of new things that wait for them, if they want that.

import { actions, send } from "./forms.js";
import { complain } from "./live.js";

actions.answer = ({ chosen = [], text, ...answer }, form) => {
  const own = text.trim() ? [text] : [];
  const given = Array.isArray(chosen) ? [...chosen, ...own] : [[chosen, ...own].join(": ")];
  if (answer.allow && !given.length) throw new Error("Choose an option, or type an answer.");
  return send(form.dataset.post, { ...answer, text: !answer.allow ? "" : given.length > 1 ? given : given[0] });
};

const needs = () => JSON.parse(document.querySelector("[data-needs]").dataset.needs);
const isWanted = () => Boolean(localStorage.getItem("notify")) && window.Notification?.permission === "granted";
const known = new Set(Object.keys(needs()));

document.addEventListener("updated", () => {
  for (const [key, line] of Object.entries(needs())) {
    if (known.has(key)) continue;
    known.add(key);
    if (!isWanted() || document.hasFocus()) continue;
    // With a tag, it shows once however many tabs are open.
    new Notification("Tackroom", { body: line, tag: key, icon: new URL("icon.svg", import.meta.url) }).onclick = () => (focus(), location.assign("/inbox"));
  }
});

const box = document.getElementById("notify");
if (box) {
  box.checked = isWanted();
  box.addEventListener("change", async () => {
    if (box.checked && (await window.Notification?.requestPermission()) !== "granted") {
      box.checked = false;
      complain("The browser does not let this page show notifications. Allow them in its settings for this site.");
    }
    box.checked ? localStorage.setItem("notify", "yes") : localStorage.removeItem("notify");
  });
}
