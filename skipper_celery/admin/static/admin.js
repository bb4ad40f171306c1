// Conveniences only: every page works without this file.

const content = document.getElementById("content");

// Forms

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if ("goOn" in form.dataset) {
    event.preventDefault();
    return work();
  }
  const question = form.dataset.confirm;
  // A double click is one request, though a page that never came may be asked for again.
  const isRepeated = Date.now() - (form.sentAt ?? 0) < 10000;
  if (isRepeated || (question && !confirm(question))) event.preventDefault();
  else form.sentAt = Date.now();
});

document.addEventListener("input", (event) => {
  if (event.target.form) event.target.form.isEdited = true;
});

document.addEventListener("click", async ({ target }) => {
  if (target.dataset.zoom) zoom(target.dataset.zoom);
  if ("stop" in target.dataset) isStopped = true;
  if (!target.dataset.copy) return;
  const source = document.getElementById(target.dataset.copy);
  try {
    await navigator.clipboard.writeText(source.textContent);
    target.textContent = "Copied";
  } catch {
    // A page that is served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(source);
    target.textContent = "Selected: copy it with the keyboard";
  }
});

// Bringing a page up to date. Elements stay where they can, and with them focus and what is open.

const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function isBeingFilledIn(node) {
  const forms = node.matches?.("form") ? [node] : (node.querySelectorAll?.("form") ?? []);
  return [...forms].some((form) => form.isEdited);
}

function update(old, next) {
  if (old.isEqualNode(next)) return;
  // Its hidden fields stay too, so the server can tell if it is for a step that is over.
  if (old.isEdited || old.matches("button[data-needs-script]")) return;
  const theUsers = ["open", "style", ...(old.matches("[data-needs-script]") ? ["hidden"] : [])];
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    if (theUsers.includes(name) || old.getAttribute(name) === next.getAttribute(name)) continue;
    if (next.hasAttribute(name)) old.setAttribute(name, next.getAttribute(name));
    else old.removeAttribute(name);
  }
  updateChildren(old, next);
}

function updateChildren(parent, next) {
  // Text holds nothing of the user's but a selection, so it is only kept where it is all there is.
  const isOnlyText = !parent.children.length && !next.children.length;
  if (isOnlyText) {
    if (parent.textContent !== next.textContent) parent.textContent = next.textContent;
    return;
  }
  const unused = new Set(parent.childNodes);
  const pairs = [...next.childNodes].map((child) => {
    const twin = [...unused].find((old) => old.nodeType === Node.ELEMENT_NODE && keyOf(old) === keyOf(child));
    unused.delete(twin);
    return [twin, child];
  });
  for (const gone of unused) {
    if (!isBeingFilledIn(gone)) gone.remove();
    else gone.classList.add("outdated");
  }
  // Moving an element would take its focus, so it is the new ones that find their places.
  let previous = null;
  for (const [twin, child] of pairs) {
    if (twin) update(twin, child);
    const isInPlace = twin && (!previous || isAfter(twin, previous));
    if (!isInPlace) previous ? previous.after(twin ?? child) : parent.prepend(twin ?? child);
    previous = twin ?? child;
  }
}

const isAfter = (node, other) =>
  other.compareDocumentPosition(node) & Node.DOCUMENT_POSITION_FOLLOWING;

async function load(address, options) {
  const notice = document.getElementById("out-of-date");
  const headers = { "Skipper-Follow": "1" };
  const response = await fetch(address, { ...options, headers }).catch(() => null);
  notice.hidden = Boolean(response?.ok);
  if (!response?.ok) {
    const why = { 401: "Your session has ended. Log in, in another tab.", 404: "The run is gone." };
    notice.textContent = `This page is out of date. ${why[response?.status] ?? "The site doesn't answer."}`;
    return false;
  }
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  update(content, page.getElementById("content"));
  prepare();
  return true;
}

// It looks soon after a change, and ever more seldom. A page that is slow to make waits longer.
async function follow(pause = 400) {
  await new Promise((resolve) => setTimeout(resolve, pause));
  const began = Date.now();
  // Rows must not move under a pointer that is about to click one.
  const isIdle = document.hidden || content.querySelector("#found tbody:hover");
  if (!isIdle) await load(content.dataset.follow);
  const next = Math.max(Math.min(pause * 1.5, 3000), 10 * (Date.now() - began));
  if (content.dataset.follow) follow(next);
}

// A repair of many runs sends its form again until nothing is left.

let isWorking = false;
let isStopped = false;

async function work() {
  if (isWorking) return;
  [isWorking, isStopped] = [true, false];
  let form;
  while (!isStopped && (form = content.querySelector("[data-go-on]"))) {
    document.body.classList.add("working");
    const body = new URLSearchParams(new FormData(form));
    if (!(await load(form.action, { method: "POST", body }))) break;
  }
  document.body.classList.remove("working");
  isWorking = false;
}

// Diagrams

const SMALLEST_TO_READ = 0.75;
let scale = null;
let shownState = null;

function zoom(how) {
  const canvas = document.querySelector(".canvas");
  const drawing = canvas.querySelector("svg");
  const { width, height } = drawing.viewBox.baseVal;
  const across = Math.min(1, (canvas.clientWidth - 32) / width);
  if (how === "fit") scale = Math.min(across, (innerHeight * 0.7 - 34) / height);
  else if (how === "start") scale ??= Math.max(across, SMALLEST_TO_READ);
  else scale = Math.min(Math.max(scale * how, 0.1), 2);
  Object.assign(drawing.style, { maxWidth: "none", width: `${width * scale}px` });
  const current = drawing.querySelector(".current");
  if (!current || (how === "start" && current.dataset.name === shownState)) return;
  shownState = current.dataset.name;
  const [state, frame] = [current.getBoundingClientRect(), canvas.getBoundingClientRect()];
  canvas.scrollBy(
    state.x + state.width / 2 - frame.x - frame.width / 2,
    state.y + state.height / 2 - frame.y - frame.height / 2,
  );
}

function prepare() {
  for (const one of document.querySelectorAll("[data-needs-script]")) one.hidden = false;
  if (document.querySelector(".canvas svg")) zoom("start");
}

// A message is about the moment of its form, so it goes after a while, and when Back returns here.
const dropMessage = () => document.getElementById("message")?.remove();
setTimeout(dropMessage, 15000);
addEventListener("pagehide", dropMessage);
addEventListener("pageshow", () => [...document.forms].forEach((form) => (form.sentAt = 0)));

prepare();
document.querySelector("li:target > details")?.setAttribute("open", "");
if (content.dataset.follow) follow();
if (content.querySelector("[data-go-on]")) work();
