// Keyboard shortcuts, and the dialog that lists them.

import { el } from "./dom.js";
import { go } from "./route.js";

/** @type {Record<string, string | undefined>} The key that follows `g`. */
const PAGES = { o: "overview", n: "nodes", p: "pools", q: "queues", w: "workloads" };
/** @type {Record<string, string | undefined>} The id of the button that a key presses. */
const BUTTONS = { t: "theme", c: "copy", "?": "help", "[": "earlier", "]": "later", p: "play" };
const HELP = [
  ["/", "Search"],
  ["g o", "Go to the overview"],
  ["g n", "Go to the nodes"],
  ["g p", "Go to the pools"],
  ["g q", "Go to the queues"],
  ["g w", "Go to the workloads"],
  ["j k", "Move to the next or the previous row, which Enter opens"],
  ["t", "Switch between light and dark"],
  ["c", "Copy a link to this view"],
  ["[ ] p", "In a simulation, step back, step on, and play or pause"],
  ["?", "Show this list"],
];

let previousKey = "";

/** @param {number} by */
function moveFocus(by) {
  const rows = [...document.querySelectorAll("main tbody tr, main li")].filter((row) => row.querySelector("a"));
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[Math.min(Math.max(at + by, 0), rows.length - 1)]?.querySelector("a")?.focus();
}

/** @param {KeyboardEvent} event */
export function onKey(event) {
  const isTyping = event.target instanceof HTMLInputElement && event.target.type !== "range";
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const [page, button] = [previousKey === "g" && PAGES[event.key], BUTTONS[event.key]];
  previousKey = event.key;
  if (page) go({ page });
  else if (button) document.getElementById(button)?.click();
  else if (event.key === "/") document.getElementById("search")?.focus();
  else if (event.key === "j" || event.key === "k") moveFocus(event.key === "j" ? 1 : -1);
  else return;
  event.preventDefault();
}

export function helpDialog() {
  const key = (/** @type {string} */ name) => el("kbd", "", name);
  const rows = HELP.map(([keys, effect]) => el("dl", "", el("dt", "", keys.split(" ").map(key)), el("dd", "", effect)));
  const close = el("form", { method: "dialog" }, el("button", { type: "submit" }, "Close"));
  return el("dialog", { "aria-label": "Keys" }, el("h2", "", "Keys"), rows, close);
}
