// Comments on the lines of a diff. They are drafts until the review is sent, and follow their lines into a new commit.

import { keep, kept } from "./drafts.js";
import { actions, send } from "./forms.js";

const KEY = JSON.stringify([document.documentElement.dataset.project, location.pathname, "lines"]);
const boxes = new Map(); // By comment.
const written = () => [...boxes.keys()].filter((comment) => comment.text.trim());

function placeOf(row) {
  const [old, now] = [row.children[0].dataset.n, row.children[1].dataset.n];
  return { path: row.closest("[data-path]").dataset.path, line: Number(now || old), removed: !now, code: row.lastElementChild.textContent };
}

function rowOf(comment) {
  const file = [...document.querySelectorAll("#diff [data-path]")].find((each) => each.dataset.path === comment.path);
  const rows = [...(file?.querySelectorAll(".line:has(> button)") ?? [])].filter((row) => row.lastElementChild.textContent === comment.code);
  const alike = rows.filter((row) => placeOf(row).removed === comment.removed);
  return alike.find((row) => placeOf(row).line === comment.line) ?? (alike.length === 1 ? alike[0] : null);
}

function save() {
  const count = written().length;
  keep(KEY, count ? JSON.stringify(written()) : null);
  const words = count ? `With ${count} comment${count > 1 ? "s" : ""} on lines` : "";
  const pending = document.getElementById("pending");
  if (pending && pending.textContent !== words) pending.textContent = words;
}

function remove(comment) {
  boxes.get(comment)?.remove();
  boxes.delete(comment);
  save();
}

function add(comment) {
  const box = Object.assign(document.createElement("div"), { className: "draft" });
  const text = Object.assign(document.createElement("textarea"), { rows: 2, value: comment.text, oninput: () => ((comment.text = text.value), save()) });
  const discard = () => (rowOf(comment)?.querySelector("button").focus(), remove(comment));
  box.append(document.createElement("p"), text, Object.assign(document.createElement("button"), { type: "button", textContent: "Discard", onclick: discard }));
  boxes.set(comment, box);
}

// One whose line has gone stays with the review's form, and is sent with what the line said.
function place() {
  for (const [comment, box] of boxes) {
    const row = rowOf(comment);
    if (row) comment.line = placeOf(row).line;
    const where = `${comment.path}, ${comment.removed ? "removed " : ""}line ${comment.line}`;
    box.querySelector("textarea").ariaLabel = `Your comment on ${where}`;
    box.querySelector("p").textContent = row ? "" : `${where}, which was: ${comment.code}`;
    const home = document.getElementById("adrift") ?? document.getElementById("work");
    if (row ? row.nextElementSibling === box : box.parentElement === home) continue;
    const focused = box.contains(document.activeElement) && document.activeElement;
    row ? row.after(box) : home?.append(box);
    if (row) row.closest("details").open = true;
    if (focused) focused.focus({ preventScroll: true });
  }
  save();
}

actions.review = async (fields, form) => {
  const comments = written().map((comment) => [comment, { ...comment }]);
  const answer = await send(form.dataset.post, { ...fields, comments: comments.map(([, sent]) => sent) });
  for (const comment of boxes.keys()) if (!comment.text.trim()) remove(comment);
  for (const [comment, sent] of comments) if (comment.text === sent.text) remove(comment);
  return answer;
};

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".line > button")) return;
  const row = target.parentElement;
  if (!row.nextElementSibling?.matches(".draft")) add({ ...placeOf(row), text: "" }), place();
  row.nextElementSibling.querySelector("textarea").focus();
});

// Tab stops once in a file, and the arrow keys go through its lines.
document.addEventListener("keydown", (event) => {
  const step = event.target.matches(".line > button") && { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const buttons = [...event.target.closest("details").querySelectorAll(".line > button")];
  buttons[buttons.indexOf(event.target) + step]?.focus();
});

document.addEventListener("updated", place);
JSON.parse(kept(KEY) ?? "[]").forEach(add);
place();
