// Keeps a page fresh: it fetches the page again, and swaps the sections that changed.
"use strict";

const EVERY_MS = 3000;
const PATIENCE_MS = 30000;
const main = document.querySelector("main");
const pause = document.getElementById("pause");
const stale = document.getElementById("stale");
let etag = "";
let paused = false;
let freshAt = new Date();

// A form that is being filled in, or text that is being copied, is left alone.
function inUse(section) {
  const selection = getSelection();
  return (
    section.querySelector("form:focus-within") ||
    (!selection.isCollapsed && selection.containsNode(section, true))
  );
}

function swap(old, fresh) {
  const stops = (section) => [...section.querySelectorAll("a, .scroll")];
  const scrolled = [...old.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  const focused = document.activeElement;
  const place = stops(old).indexOf(focused);
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, n) => (box.scrollLeft = scrolled[n] ?? 0));
  if (place >= 0) {
    const href = focused.getAttribute("href");
    const same = href && stops(fresh).find((stop) => stop.getAttribute("href") === href);
    (same || stops(fresh)[place])?.focus({ preventScroll: true });
  }
}

// Returns whether every section is now up to date.
function merge(page) {
  const wanted = [...page.querySelector("main").children];
  const ids = new Set(wanted.map((section) => section.id));
  [...main.children].filter((old) => !ids.has(old.id)).forEach((old) => old.remove());
  let whole = true;
  wanted.forEach((fresh, n) => {
    const old = main.children[n];
    if (old?.id !== fresh.id) main.insertBefore(fresh, old ?? null);
    else if (old.isEqualNode(fresh)) return;
    else if (inUse(old)) whole = false;
    else swap(old, fresh);
  });
  [...main.children].slice(wanted.length).forEach((old) => old.remove());
  return whole;
}

async function update() {
  const response = await fetch(location.href, {
    headers: etag ? { "If-None-Match": etag } : {},
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  if (response.status === 401) return location.reload();
  if (response.status === 304) return;
  if (!response.headers.has("ETag")) throw new Error("no page came");
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  etag = merge(page) ? response.headers.get("ETag") : "";
}

async function keepFresh() {
  if (!paused && !document.hidden) {
    try {
      await update();
      freshAt = new Date();
      stale.textContent = "";
    } catch {
      const time = freshAt.toLocaleTimeString();
      stale.textContent = `The service does not answer. This page is as it was at ${time}.`;
    }
  }
  setTimeout(keepFresh, EVERY_MS);
}

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
});
setTimeout(keepFresh, EVERY_MS);
