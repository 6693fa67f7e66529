// No click lands on something that the person has not seen.
//
// An update waits while a button is pressed or the pointer is closing in on a control. A control that an update has
// added, moved or given another meaning takes no click for a moment. Nor does the second half of a double click.

const CONTROLS = "#app :is(button, a[href], summary, [type=checkbox], [type=radio])";
const SETTLE = 600; // Milliseconds: longer than it takes to notice a change and hold back a click.
const AIM = 250;
const LONGEST_WAIT = 1500;
const timers = new WeakMap();
let pressed, aimedAt = -Infinity, waitingSince, firstClick;

export function isAiming() {
  const now = performance.now();
  if (pressed) return true;
  if (now - aimedAt < AIM && now - (waitingSince ??= now) < LONGEST_WAIT) return true;
  waitingSince = null;
  return false;
}

function meaningOf(control) {
  const hidden = [...(control.form?.querySelectorAll("[type=hidden]") ?? [])].map((field) => field.value);
  return JSON.stringify([control.form?.dataset.post, control.getAttribute("href"), control.value, hidden]);
}

function inSight() {
  const found = new Map();
  for (const control of document.querySelectorAll(CONTROLS)) {
    const box = control.getBoundingClientRect();
    if (box.height && box.bottom > 0 && box.top < innerHeight) found.set(control, box);
  }
  return found;
}

// Call it before an update, and its result after.
export function watch() {
  const before = inSight();
  const meanings = new Map([...before.keys()].map((control) => [control, meaningOf(control)]));
  return () => {
    for (const [control, box] of inSight()) {
      const was = before.get(control);
      const stayed = was && Math.abs(box.top - was.top) < box.height / 2 && Math.abs(box.left - was.left) < box.width / 2;
      if ((stayed && meanings.get(control) === meaningOf(control)) || control.matches("summary, [data-harmless]")) continue;
      control.ariaDisabled = "true";
      control.toggleAttribute("data-moved", meanings.get(control) === meaningOf(control));
      clearTimeout(timers.get(control));
      timers.set(control, setTimeout(() => (control.ariaDisabled = null), SETTLE));
    }
  };
}

addEventListener(
  "click",
  (event) => {
    const control = event.target.closest(CONTROLS);
    const isRepeat = event.detail > 1 && (control !== firstClick || control?.matches("form button"));
    if (event.detail === 1) firstClick = control;
    // The keyboard follows its control wherever that moves.
    const isUnseen = control?.ariaDisabled && (event.detail || !(control.matches("[data-moved]") || control !== document.activeElement));
    if (!control || !(isRepeat || isUnseen)) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    if (!isRepeat) document.dispatchEvent(new Event("unseen"));
  },
  true,
);
addEventListener("keydown", (event) => event.repeat && event.target.matches("button") && event.key === "Enter" && event.preventDefault(), true);
addEventListener("pointermove", (event) => {
  if (event.target.closest?.(CONTROLS)) aimedAt = performance.now();
  if (!event.buttons && pressed === "pointer") pressed = null;
});
addEventListener("pointerdown", (event) => (pressed = !event.button && event.target.closest(CONTROLS) ? "pointer" : null), true);
addEventListener("dragstart", () => (pressed = "drag"), true);
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => pressed === "pointer" && (pressed = null));
for (const name of ["dragend", "drop"]) addEventListener(name, () => (pressed = null), true);
addEventListener("pointerup", () => (aimedAt = -Infinity));
