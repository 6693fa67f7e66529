// A chat's composer and its settings.

import { actions, send } from "./forms.js";
import { hasPictures, sending } from "./pictures.js";

const [composer, message, menu, models] = ["composer", "message", "commands", "models"].map((id) => document.getElementById(id));
const asked = new Map();

// What the server lists for an agent. A failure shows when the message is sent, so here it is an empty list.
function listed(agent, what) {
  const url = `/api/agents/${encodeURIComponent(agent)}/${what}`;
  if (!asked.has(url)) asked.set(url, send(url, null, "GET").catch(() => (asked.delete(url), [])));
  return asked.get(url);
}

function commands() {
  const { agent, cwd } = composer.elements;
  const folder = new URLSearchParams({ cwd: cwd?.value ?? composer.dataset.cwd ?? "" });
  return listed(agent?.value ?? composer.dataset.agent, `commands?${folder}`);
}

const isNamed = (name, typed) => [name, name.split(":").at(-1)].some((each) => each.toLowerCase() === typed.toLowerCase());

// Text that starts with a slash is a command only if the project has one of that name, since it may be a path.
async function turnOf(text) {
  const [, typed, rest] = text.trim().match(/^\/(\S+)\s*(.*)$/s) ?? [];
  const command = typed && (await commands()).find((name) => isNamed(name, typed));
  return command ? { command: typed, text: rest } : { text };
}

const choicesOf = ({ agent, model, ...others }) => ({ agent: model.trim() ? `${agent}:${model.trim()}` : agent, ...others });
const start = async (api, text) => sending(async (images) => send(`${api}/turns`, { ...(await turnOf(text)), images }));

actions.newChat = async ({ text, ...choices }) => {
  const { placeholder } = message;
  let conversation;
  message.placeholder = text; // It stays in sight while the agent starts.
  try {
    conversation = await send("/api/sessions", choicesOf(choices));
    await start(`/api/sessions/${conversation.id}`, text);
    return conversation;
  } catch (error) {
    message.placeholder = placeholder;
    if (conversation) await send(`/api/sessions/${conversation.id}`, null, "DELETE");
    throw error;
  }
};

actions.say = async ({ text }, form) => {
  const api = form.dataset.post;
  if (!("steers" in form.dataset)) return start(api, text);
  if (hasPictures() || (await turnOf(text)).command) throw new Error("A running turn takes only text. Send an image or a command when it has ended, or stop it.");
  return send(`${api}/steer`, { text }).catch((error) => (error.code === "not_running" ? start(api, text) : Promise.reject(error)));
};

actions.changeChat = (choices, form) => send(form.dataset.post, choicesOf(choices), "PATCH");

async function suggest() {
  const typed = () => message.value.match(/^\/(\S*)$/)?.[1].toLowerCase();
  const names = typed() === undefined ? [] : await commands();
  const fitting = names.filter((name) => typed() !== undefined && name.toLowerCase().includes(typed())).slice(0, 30);
  const choose = (name) => () => ((message.value = `/${name} `), message.focus(), message.dispatchEvent(new Event("input", { bubbles: true })));
  menu.replaceChildren(...fitting.map((name) => Object.assign(document.createElement("button"), { type: "button", textContent: `/${name}`, onclick: choose(name) })));
}

message.addEventListener("input", suggest);
composer.addEventListener("sent", suggest);
composer.addEventListener("sent", () => document.getElementById("scroll")?.scrollTo(0, 1e9));
message.addEventListener("keydown", (event) => {
  const isWhole = [...menu.children].some(({ textContent }) => isNamed(textContent.slice(1), message.value.slice(1)));
  const completes = event.key === "Tab" || (event.key === "Enter" && !isWhole && !event.isComposing);
  if (!completes || event.shiftKey || !menu.firstElementChild) return;
  event.preventDefault();
  menu.firstElementChild.click();
});

async function offerModels(target) {
  if (target.name !== "model") return;
  const agent = target.form.elements.agent.value;
  models.replaceChildren();
  const names = await listed(agent, "models");
  if (agent === target.form.elements.agent.value) models.replaceChildren(...names.map((name) => new Option("", name)));
}

document.addEventListener("focusin", ({ target }) => offerModels(target));
