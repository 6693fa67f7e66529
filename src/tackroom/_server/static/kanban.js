// Moves cards by dragging or by key. The board decides: a card moves only once the server has agreed.

import { confirmed, send } from "./forms.js";
import { complain, refresh } from "./live.js";

let dragged;
const lanes = () => [...document.querySelectorAll(".lane")];
const cardsOf = (lane) => [...lane.querySelectorAll(".card")];

async function move(card, lane, above) {
  const [{ task, running, mine }, { column }] = [card.dataset, lane.dataset];
  const leaves = lane !== card.closest(".lane");
  const finishes = leaves && column === "done" && mine !== undefined;
  const question =
    (finishes && [`Call #${task} done? It is recorded that nobody reviewed it.`, "Finish"]) ||
    (leaves && running !== undefined && [`A team is at work on #${task}. Moving it stops that work.`, "Move it"]) ||
    (leaves && column === "cancelled" && [`Cancel #${task}?`, "Cancel the task"]);
  if (question && !(await confirmed(...question))) return;
  try {
    const api = `/api/board/tasks/${task}`;
    await (finishes ? send(`${api}/finish`, {}) : send(`${api}/move`, { column, before: above ? Number(above.dataset.task) : null }));
    await refresh();
  } catch (error) {
    complain(error.message);
  }
}

function highlight(target) {
  for (const lane of lanes()) lane.classList.toggle("target", lane === target);
}

document.addEventListener("dragstart", (event) => (dragged = event.target.closest?.(".card")));

document.addEventListener("dragover", (event) => {
  const lane = dragged && event.target.closest(".lane");
  highlight(lane);
  if (lane) event.preventDefault();
});

document.addEventListener("drop", (event) => {
  const lane = dragged && event.target.closest(".lane");
  if (!lane) return;
  event.preventDefault();
  const isBelow = (card) => card.getBoundingClientRect().top + card.offsetHeight / 2 > event.clientY;
  move(dragged, lane, cardsOf(lane).find((card) => card !== dragged && isBelow(card)));
});

document.addEventListener("dragend", () => {
  dragged = null;
  highlight(null);
});

async function moveByKey(card, key) {
  const lane = card?.closest(".lane");
  if (!lane) return;
  const [column, cards] = [lanes().indexOf(lane), cardsOf(lane)];
  const row = cards.indexOf(card);
  const arrows = {
    ArrowLeft: [lanes()[column - 1]],
    ArrowRight: [lanes()[column + 1]],
    ArrowUp: [row > 0 && lane, cards[row - 1]],
    ArrowDown: [row < cards.length - 1 && lane, cards[row + 2]],
  };
  const [to, above] = arrows[key] ?? [lanes()[key - 1]];
  if (to) await move(card, to, above);
}

// Each key starts from where the one before it has left the card. One that is held down does not pile up.
let [moving, waiting] = [Promise.resolve(), 0];
document.addEventListener("keydown", (event) => {
  const card = event.target.closest(".card");
  if (!card || event.ctrlKey || event.altKey || event.metaKey) return;
  if (!/^[1-6]$/.test(event.key) && !(event.shiftKey && event.key.startsWith("Arrow"))) return;
  event.preventDefault();
  if (!(event.repeat && waiting)) {
    waiting += 1;
    moving = moving.then(() => moveByKey(document.getElementById(card.id), event.key)).finally(() => (waiting -= 1));
  }
});
