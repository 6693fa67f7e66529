// The button beside a block of code.

import { complain } from "./live.js";

document.addEventListener("click", async ({ target }) => {
  if (!target.matches("[data-copy]")) return;
  const code = target.parentElement.querySelector("code").cloneNode(true);
  for (const mark of code.querySelectorAll(".t-unseen")) mark.replaceWith(String.fromCodePoint(parseInt(mark.textContent.slice(2), 16)));
  try {
    await navigator.clipboard.writeText(code.textContent);
  } catch {
    return complain("The browser does not let this page copy. Select the code instead.");
  }
  target.toggleAttribute("data-done", true);
  setTimeout(() => target.toggleAttribute("data-done", false), 1500);
});
