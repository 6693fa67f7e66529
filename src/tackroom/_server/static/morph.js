// Makes the page look like what the server last sent, and touches only what the server has changed.
//
// Each node remembers the server's node that it was made from. So whatever the person or a script has done since,
// such as unfolding, choosing or adding a node, stays. An element with an id is the same element wherever it moves.

const sources = new WeakMap();
const behind = new WeakSet(); // Elements in which something had to wait.
const accepted = new WeakSet();
let byId, selection;

export function adopt(node, source) {
  sources.set(node, source);
  for (let a = node.firstChild, b = source.firstChild; a && b; a = a.nextSibling, b = b.nextSibling) adopt(a, b);
}

// Puts the parts that `known` has in the places where `next` says that they are the same.
export function complete(next, known) {
  const parts = new Map([...known.querySelectorAll("[id]")].map((part) => [part.getAttribute("id"), part]));
  for (const place of next.querySelectorAll("template[data-same]")) place.replaceWith(parts.get(place.dataset.same));
  return next;
}

// Lets the next update change an element that `data-seen` holds.
export const accept = (element) => accepted.add(element);

// Says whether all was done. What is selected waits.
export function morph(root, next) {
  byId = new Map([...root.querySelectorAll("[id]")].map((element) => [element.getAttribute("id"), element]));
  selection = getSelection().isCollapsed ? null : getSelection().getRangeAt(0);
  return update(root, next);
}

const isSelected = (node) => selection?.intersectsNode(node) && node.textContent.trim();
const keyOf = (node) => node.getAttribute?.("id") || (node.nodeName === "OPTION" ? `=${node.value}` : node.getAttribute?.("name") || "");
const alike = (node, next) => node.nodeName === next.nodeName && keyOf(sources.get(node)) === keyOf(next);

function update(node, next) {
  const source = sources.get(node);
  if (source === next && !behind.has(node)) return true;
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (next.data.startsWith(node.data)) node.appendData(next.data.slice(node.length));
    else if (isSelected(node)) return false;
    else node.data = next.data;
    sources.set(node, next);
    return true;
  }
  if (source.dataset.seen && source.dataset.seen !== next.dataset.seen && !accepted.delete(node)) {
    node.dispatchEvent(new Event("outdated", { bubbles: true }));
    return false;
  }
  if (source.dataset.seen) node.querySelector(":scope > .outdated")?.remove();
  for (const { name } of source.attributes) if (!next.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  for (const { name, value } of next.attributes) if (source.getAttribute(name) !== value) node.setAttribute(name, value);
  sources.set(node, next);
  const done = updateChildren(node, next);
  done ? behind.delete(node) : behind.add(node);
  return done;
}

function updateChildren(parent, next) {
  const left = [...parent.childNodes].filter((node) => sources.has(node));
  const pairs = [...next.childNodes].map((child) => {
    const id = child.getAttribute?.("id");
    const node = id ? byId.get(id) : left.find((each) => alike(each, child));
    if (!node || !sources.has(node) || !alike(node, child) || node.contains(parent)) return [null, child];
    byId.delete(id);
    if (left.includes(node)) left.splice(left.indexOf(node), 1);
    return [node, child];
  });
  let done = true;
  const waiting = new Set(left.filter(isSelected));
  for (const node of left) waiting.has(node) ? (done = false) : node.remove();
  let place = parent.firstChild;
  for (let [node, child] of pairs) {
    // An element that is moved stops scrolling, and in some browsers loses the focus. So the text before it moves instead.
    const givesWay = (text) => text instanceof Text && node instanceof Element && node.parentNode === parent && !isSelected(text);
    while (place && (!sources.has(place) || waiting.has(place) || place.parentNode !== parent || givesWay(place))) place = place.nextSibling;
    if (!node) adopt((node = document.importNode(child, child.nodeName === "TEMPLATE")), child), behind.add(node);
    if (node === place) place = place.nextSibling;
    else if (node.isConnected && parent.isConnected && parent.moveBefore) parent.moveBefore(node, place);
    else parent.insertBefore(node, place);
    const mark = place && place.id ? parent.insertBefore(new Text(), place) : null; // `place` may move away meanwhile.
    done = update(node, child) && done;
    if (mark) (place = mark.nextSibling), mark.remove();
  }
  return done;
}
