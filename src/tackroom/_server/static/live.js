// Keeps the page current, and sends its forms to the REST API as JSON.
// The server renders everything. When an event arrives, the page is fetched again and morphed into place.

const app = () => document.getElementById("app");
const toast = document.getElementById("toast");
let toastTimer, source, refreshing, stale;

export function complain(message) {
  toast.textContent = message;
  toast.hidden = false;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), 8000);
}

export async function send(url, body, method = "POST") {
  // With Tackroom-Page, a refusal comes as a 200. It is an answer to show, and no failure for the console to log.
  const headers = { "Content-Type": "application/json", "Tackroom-Page": "1" };
  const response = await fetch(url, { method, headers, body: method === "POST" ? JSON.stringify(body) : null }).catch(() => {
    throw new Error("The server does not answer. Is `tackroom serve` still running?");
  });
  const answer = response.status === 204 ? {} : await response.json();
  if (answer.error) throw new Error(answer.error.message);
  toast.hidden = true;
  return answer;
}

// What the reader has typed, chosen or unfolded is theirs, and no update undoes it.
function mayChange(attribute, node) {
  if (attribute === "value") return node.type === "hidden" || node.tagName === "BUTTON" || node.tagName === "OPTION";
  return !["open", "selected", "aria-busy"].includes(attribute);
}

async function update() {
  const response = await fetch(location.href, { headers: { Accept: "text/html" } });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("app")) return complain("The server has restarted. Open the link that it printed.");
  const scroller = document.querySelector("[data-stick]");
  const atEnd = scroller && scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 80;
  const focused = document.activeElement.id;
  Idiomorph.morph(app(), page.getElementById("app"), { callbacks: { beforeAttributeUpdated: mayChange } });
  if (document.activeElement === document.body) document.getElementById(focused)?.focus(); // A moved card loses it.
  document.title = page.title;
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
  if ("poll" in app().dataset) setTimeout(refresh, 700);
}

// One update at a time, however many events ask for one.
export function refresh() {
  stale = true;
  refreshing ??= (async () => {
    while (stale) {
      stale = false;
      await update().catch(() => {}); // The event stream reconnects by itself, and brings the next update.
      if (stale) await new Promise((resume) => setTimeout(resume, 60));
    }
    refreshing = null;
  })();
  return refreshing;
}

// A browser allows only six connections to one server, so a hidden tab gives its own up.
function listen() {
  source?.close();
  if (document.hidden || !app().dataset.live) return;
  source = new EventSource(app().dataset.live);
  source.onmessage = refresh;
}

function fieldsOf(form, button) {
  const fields = [...form.elements].filter((field) => field.name && (field.tagName !== "BUTTON" || field === button));
  return Object.fromEntries(fields.map((f) => [f.name, "json" in f.dataset ? JSON.parse(f.value) : f.value]));
}

async function submit(form, button) {
  const { post, method, confirm: question, then } = form.dataset;
  if (form.ariaBusy || (question && !confirm(question))) return;
  form.ariaBusy = "true";
  try {
    const fields = fieldsOf(form, button);
    if ("newChat" in form.dataset) {
      const { text, ...options } = fields;
      const { id } = await send("/api/sessions", options);
      await send(`/api/sessions/${id}/turns`, { text });
      return location.assign(`/chat/${id}`);
    }
    await send(post, fields, method);
    if (then) return location.assign(then);
    form.reset();
    await refresh();
  } catch (error) {
    complain(error.message);
  } finally {
    form.ariaBusy = null;
  }
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  submit(event.target, event.submitter);
});

// Allow is no submit button, so that Enter after typing a reason denies.
document.addEventListener("click", ({ target }) => {
  if (target.matches("button[data-submit]")) submit(target.form, target);
});

document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !event.target.matches("[data-enter-sends]")) return;
  event.preventDefault();
  document.getElementById("send").click();
});

document.addEventListener("visibilitychange", listen);
addEventListener("pagehide", () => source?.close());
toast.addEventListener("click", () => (toast.hidden = true));
document.querySelector("[data-stick]")?.scrollTo(0, 1e9);
if ("poll" in app().dataset) setTimeout(refresh, 700);
listen();
