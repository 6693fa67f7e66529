// The images of the next message: chosen, pasted or dropped. Like its text, they outlast a reload.

import { complain } from "./live.js";

const LARGEST = 20 * 2 ** 20; // In all, so that the request stays within the server's limit.
const [picker, tray] = ["files", "pictures"].map((id) => document.getElementById(id));
const shelf = caches.open(`pictures ${document.documentElement.dataset.project} ${location.pathname}`);
const held = new Map();
export const hasPictures = () => held.size > 0;

async function show(key, file) {
  // The page loads no image from anywhere, so it draws one.
  const bitmap = await createImageBitmap(file, { resizeHeight: 96 });
  const canvas = Object.assign(document.createElement("canvas"), { width: bitmap.width, height: bitmap.height });
  canvas.getContext("2d").drawImage(bitmap, 0, 0);
  const button = Object.assign(document.createElement("button"), { type: "button", ariaLabel: "Remove this image", onclick: () => drop([key]) });
  button.dataset.harmless = "";
  button.append(canvas);
  tray.append(button);
  held.set(key, { file, button });
}

async function add(files) {
  for (const file of files) {
    const key = new URL(`/${Date.now()}-${crypto.randomUUID()}`, location).href;
    if (!picker.accept.split(",").includes(file.type)) complain(`${file.name} is not a PNG, JPEG, GIF or WebP image.`);
    else if ([...held.values()].reduce((size, each) => size + each.file.size, file.size) > LARGEST) complain("A message takes 20 MiB of images at most.");
    else await show(key, file).then(() => shelf.then((cache) => cache.put(key, new Response(file))), () => complain(`${file.name} cannot be read as an image.`));
  }
}

async function drop(keys) {
  for (const key of keys) {
    held.get(key)?.button.remove();
    held.delete(key);
    await (await shelf).delete(key);
  }
}

const encoded = (file) =>
  new Promise((resolve, reject) => {
    const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result.split(",")[1]), onerror: reject });
    reader.readAsDataURL(file);
  });

// Calls `deliver` with them as the API takes them, and lets go of them if it succeeds.
export async function sending(deliver) {
  await restoring;
  const taken = [...held];
  const answer = await deliver(await Promise.all(taken.map(async ([, { file }]) => ({ data: await encoded(file), media_type: file.type }))));
  await drop(taken.map(([key]) => key));
  return answer;
}

picker.addEventListener("change", () => add([...picker.files]).then(() => (picker.value = "")));
picker.form.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
for (const name of ["paste", "drop"]) {
  picker.form.addEventListener(name, (event) => {
    const { files, types } = event.clipboardData ?? event.dataTransfer;
    if (!files.length || (name === "paste" && types.includes("text/plain"))) return;
    event.preventDefault();
    add([...files]);
  });
}
const restoring = shelf.then(async (cache) => {
  for (const request of await cache.keys()) await show(request.url, await (await cache.match(request)).blob());
});
