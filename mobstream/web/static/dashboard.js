// Keeps a page fresh: it fetches the page again, and changes only what differs. So the focus, a
// selection, a scrolled table and whatever has been typed all stay as they are.
"use strict";

const EVERY_MS = 3000;
const WHILE_READING_MS = 100;
const PATIENCE_MS = 30000;
const main = document.querySelector("main");
const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
let etag = "";
let paused = false;
let answering = true;
let freshAt = new Date();
let timer;

function keyOf(node) {
  const own = node.getAttribute?.("id") ?? node.getAttribute?.("data-key") ?? node.getAttribute?.("name");
  return `${node.nodeName} ${own ?? ""}`;
}

function mergeAttributes(old, fresh) {
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
}

function merge(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  // A browser keeps a value that was typed, but not one that is half typed.
  if (old === document.activeElement && old.matches("input, select")) return;
  mergeAttributes(old, fresh);
  const spare = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const same = spare.get(keyOf(child))?.shift();
    if (same) merge(same, child);
    return same ?? child;
  });
  [...spare.values()].flat().forEach((child) => child.remove());
  wanted.forEach((child, n) => {
    if (old.childNodes[n] !== child) old.insertBefore(child, old.childNodes[n] ?? null);
  });
}

async function update() {
  const response = await fetch(location.href, {
    headers: etag ? { "If-None-Match": etag } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 304) return;
  const isPage = response.headers.has("ETag");
  if (!isPage && [401, 403].includes(response.status)) return location.reload();
  if (!isPage) throw new Error("no page came");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  // Even a page that is paused must let go of a device that has been erased.
  if (paused && page.querySelector("main").dataset.erasure === main.dataset.erasure) return;
  const focused = document.activeElement;
  for (const id of ["pages", "main", "footer"]) {
    merge(document.getElementById(id), page.getElementById(id));
  }
  document.title = page.title;
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
  etag = response.headers.get("ETag");
}

// What the page says of the service's health holds only while it is fresh.
function showState() {
  const since = `This page is as it was at ${freshAt.toLocaleTimeString()}.`;
  const why = !answering ? "The service does not answer." : paused ? "Paused." : "";
  stale.textContent = why && `${why} ${since}`;
  stale.className = answering ? "warn" : "bad";
  pause.textContent = paused ? "Resume" : "Pause";
}

async function keepFresh() {
  if (!document.hidden) {
    try {
      await update();
      answering = true;
      if (!paused) freshAt = new Date();
    } catch {
      answering = false;
    }
    showState();
  }
  const reading = main.dataset.partial !== "0" && answering && !paused && !document.hidden;
  schedule(reading ? WHILE_READING_MS : EVERY_MS);
}

function schedule(afterMs) {
  clearTimeout(timer);
  timer = setTimeout(keepFresh, afterMs);
}

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  showState();
  if (!paused) schedule(0);
});
document.addEventListener("visibilitychange", () => document.hidden || schedule(0));
schedule(main.dataset.partial === "0" ? EVERY_MS : WHILE_READING_MS);
