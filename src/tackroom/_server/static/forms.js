// Sends forms to the REST API as JSON.

import * as drafts from "./drafts.js";
import { complain, go, refresh } from "./live.js";

// What a form with `data-action="name"` does in place of posting: `async (fields, form) => answer`.
export const actions = {};

export async function send(url, body, method = "POST") {
  // With Tackroom-Page, a refusal comes as a 200. It is an answer to show, and no failure for the console to log.
  const headers = { "Content-Type": "application/json", "Tackroom-Page": "1" };
  const hasBody = !["GET", "DELETE"].includes(method);
  const response = await fetch(url, { method, headers, body: hasBody ? JSON.stringify(body) : null }).catch(async () => {
    await new Promise((resume) => setTimeout(resume, 200)); // Leaving the screen ends a request too, which has not failed.
    throw new Error("The server does not answer. What you typed is kept.");
  });
  if (response.status === 401) throw new Error("The server has restarted. Open the link that it printed. What you typed is kept.");
  if (response.status === 500) throw new Error("The server failed. Its terminal says why.");
  const answer = response.status === 204 ? {} : await response.json();
  if (answer?.error) throw Object.assign(new Error(answer.error.message), { code: answer.error.code });
  complain("");
  return answer;
}

function valueOf(field) {
  const { json, list, optional } = field.dataset;
  if (list !== undefined) {
    const items = field.value.split(list === "numbers" ? /[\s,#]+/ : /[,\n]/).map((item) => item.trim()).filter(Boolean);
    return list === "numbers" ? items.map((item) => (/^\d+$/.test(item) ? Number(item) : item)) : items;
  }
  if (optional !== undefined && !field.value.trim()) return null;
  return json === undefined ? field.value : JSON.parse(field.value);
}

function fieldsOf(form, button) {
  const fields = {};
  for (const field of form.elements) {
    if (!field.name || field.disabled || field.type === "file" || (field.tagName === "BUTTON" && field !== button)) continue;
    if (form.dataset.method === "PATCH" && drafts.valueOf(field) === drafts.defaultOf(field)) continue;
    if (field.type === "checkbox" && !field.hasAttribute("value")) fields[field.name] = field.checked;
    else if (field.type === "checkbox") fields[field.name] = [...(fields[field.name] ?? []), ...(field.checked ? [valueOf(field)] : [])];
    else if (field.type !== "radio" || field.checked) fields[field.name] = valueOf(field);
  }
  return fields;
}

export function confirmed(question, verb = "Go ahead") {
  const dialog = document.getElementById("confirm");
  dialog.querySelector("p").textContent = question;
  dialog.querySelector("[value=yes]").textContent = verb;
  // "close" comes late, so the last question's may come while this one is open.
  dialog.onclose?.();
  dialog.showModal();
  return new Promise((answer) => {
    dialog.onsubmit = ({ submitter }) => answer(submitter.value === "yes");
    dialog.onclose = () => dialog.open || answer(false);
  });
}

function close(menu) {
  if (menu.contains(document.activeElement)) menu.querySelector("summary").focus();
  menu.open = false;
}

// By form, the end of its last send. That resolves to the error, if there was one.
const latest = new WeakMap();

async function submit(form, button) {
  const { post, method, action, confirm: question, then } = { ...form.dataset, ...button?.dataset };
  // A second press does nothing, unless there is something new to send. That waits for the one before.
  if (form.ariaBusy && (then || question || !drafts.hasNews(form))) return;
  const [earlier, { promise: ours, resolve: end }] = [form.ariaBusy && latest.get(form), Promise.withResolvers()];
  latest.set(form, ours);
  form.ariaBusy = "true";
  let sending;
  try {
    const fields = fieldsOf(form, button); // Now, since an update may change the form while the question is open.
    if (question && !(await confirmed(question, button?.textContent.trim()))) return;
    sending = drafts.take(form);
    const failure = await earlier;
    if (failure) throw failure;
    const answer = await (action ? actions[action](fields, form) : send(post, fields, method));
    sending.arrived();
    form.dispatchEvent(new CustomEvent("sent", { bubbles: true, detail: answer }));
    if (then) {
      const screen = then.replace("{id}", encodeURIComponent(answer.id));
      drafts.carry(form, screen);
      location.assign(screen);
      return await new Promise((shown) => addEventListener("pageshow", shown)); // It stays busy until the screen is gone.
    }
    if ("closes" in form.dataset && latest.get(form) === ours && !drafts.hasNews(form)) close(form.closest("details"));
    await refresh();
  } catch (error) {
    sending?.failed();
    complain(error.message);
    end(error);
    refresh();
  } finally {
    end();
    if (latest.get(form) === ours) form.ariaBusy = null;
  }
}

function filter(form) {
  const query = new URLSearchParams(location.search);
  for (const field of form.elements) if (field.name) query.delete(field.name);
  for (const [name, value] of new FormData(form)) if (value) query.append(name, value);
  go(`${location.pathname}${query.size ? "?" : ""}${query}`);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.getAttribute("method") === "dialog") return;
  event.preventDefault();
  "filter" in form.dataset ? filter(form) : submit(form, event.submitter);
});

let typing;
document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-filter]")) return;
  clearTimeout(typing);
  typing = setTimeout(filter, 200, target.form);
});

// Such a button is no submit button, so that Enter in the form's field does not press it.
document.addEventListener("click", ({ target }) => {
  const button = target.closest("button[data-submit]");
  if (button) submit(button.form, button);
});

// A menu is a `<details>` that holds a form. Closing it loses nothing.
document.addEventListener("click", ({ target }) => {
  const own = target.closest("details.menu");
  if (target.closest("dialog") || !target.isConnected) return;
  for (const menu of document.querySelectorAll("details.menu[open]")) if (menu !== own) menu.open = false;
  if (own && !own.open && target.matches("summary")) setTimeout(() => own.querySelector("input, textarea").focus());
});
document.addEventListener("keydown", ({ key, target }) => {
  const menu = key === "Escape" && target.closest("details.menu");
  if (menu) close(menu);
});

document.addEventListener("keydown", (event) => {
  const field = event.target;
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.defaultPrevented || !field.matches("textarea")) return;
  // A phone's keyboard has no Shift+Enter.
  const sends = event.ctrlKey || event.metaKey || ("enterSends" in field.dataset && !matchMedia("(pointer: coarse)").matches);
  const buttons = [...(field.form?.elements ?? [])].filter((each) => each.type === "submit");
  if (!sends || buttons.length !== 1) return;
  event.preventDefault();
  // Also while its button is off, since the screen may be behind. If the server refuses, it says why.
  if (field.value || !field.form.ariaBusy) field.form.requestSubmit(buttons[0].disabled ? null : buttons[0]);
});
