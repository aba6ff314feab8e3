// What surrounds every page: the tabs, the search box, the state of the connection, and the theme.

import { el } from "./dom.js";
import { age, dateAndTime } from "./format.js";
import { Player } from "./player.js";
import { href } from "./route.js";
import { Search } from "./search.js";
import { h } from "./vendor/preact.js";
import { badge } from "./widgets.js";

const TABS = ["Overview", "Nodes", "Pools", "Queues", "Workloads"];
/** Without these a page is plainly incomplete. `why` does without the other kinds, as it does for any tenant. */
const SHOWN_KINDS = ["queues", "pods", "pools", "nodes"];
const COPIED_MS = 1500;

export const prefersDark = matchMedia("(prefers-color-scheme: dark)");

/** A browser may refuse to store anything, and then the choice lasts until the page is closed. */
export function restoreTheme() {
  try {
    document.documentElement.style.colorScheme = localStorage.getItem("theme") ?? "";
  } catch {}
}

/** Switching back to the system's theme follows the system again. */
function switchTheme() {
  const { style } = document.documentElement;
  const system = prefersDark.matches ? "dark" : "light";
  const wanted = (style.colorScheme || system) === "dark" ? "light" : "dark";
  style.colorScheme = wanted === system ? "" : wanted;
  prefersDark.dispatchEvent(new Event("change"));
  try {
    localStorage.setItem("theme", style.colorScheme);
  } catch {}
}

/** @param {Event} event */
async function copyLink(event) {
  const button = /** @type {HTMLElement} */ (event.currentTarget);
  button.dataset.note = await navigator.clipboard.writeText(location.href).then(
    () => "Copied",
    () => "Copy it from the address bar",
  );
  setTimeout(() => button.removeAttribute("data-note"), COPIED_MS);
}

const ICONS = {
  copy: "M6.5 9.5l3-3M7 4.5l1-1a3.2 3.2 0 014.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 013.5 8l1-1",
  theme: "M13.5 9.5a5.75 5.75 0 11-7-7 5 5 0 007 7z",
  help: "M1.5 4h13v8h-13zM5 9.5h6M4 6.6h.1M6.7 6.6h.1M9.3 6.6h.1M12 6.6h.1",
};

/**
 * @param {keyof typeof ICONS} id
 * @param {string} label
 * @param {(event: Event) => void} onClick
 */
function tool(id, label, onClick) {
  const icon = el("svg", { viewBox: "0 0 16 16", "aria-hidden": true }, el("path", { d: ICONS[id] }));
  return el("button", { type: "button", id, class: "tool", title: label, "aria-label": label, onClick }, icon);
}

/**
 * @param {Context} context
 * @param {Feed["state"]} state
 */
const kindsThatAre = (context, state) => Object.keys(context.feeds).filter((it) => context.feeds[it]?.state === state);

/**
 * @param {Context | undefined} context
 * @param {boolean} isStopped
 */
function status(context, isStopped) {
  if (isStopped || (context && kindsThatAre(context, "lost").length)) return badge("bad", "Out of date");
  if (!context || kindsThatAre(context, "loading").length) return badge("plain", "Loading");
  return context.simulation ? badge("busy", "Simulation") : badge("good", "Live");
}

/**
 * @param {Route} route
 * @param {Context | undefined} context
 * @param {boolean} isStopped whether the command itself no longer answers
 */
export function topBar(route, context, isStopped) {
  const tab = (/** @type {string} */ name) => {
    const page = name.toLowerCase();
    const attributes = {
      href: href({ page }),
      "aria-current": [route.page, `${route.page}s`].includes(page) && "page",
    };
    const urgent = page === "overview" && context?.urgent;
    return el("a", attributes, name, urgent ? el("span", { class: "count", title: "need attention" }, urgent) : null);
  };
  return el(
    "header",
    "top",
    el(
      "div",
      "row",
      el("a", { class: "brand", href: href({ page: "overview" }) }, "stallgate"),
      el("nav", { "aria-label": "Pages" }, TABS.map(tab)),
      h(Search, {}),
      el("span", { role: "status" }, status(context, isStopped)),
      tool("copy", "Copy a link to this view", copyLink),
      tool("theme", "Switch between light and dark", switchTheme),
      tool("help", "Keys", () => document.querySelector("dialog")?.showModal()),
    ),
    context?.simulation && h(Player, context.simulation),
  );
}

/**
 * @param {Context | undefined} context
 * @param {boolean} isStopped
 */
export function banner(context, isStopped) {
  const alert = (/** @type {string} */ lead, /** @type {string} */ text) =>
    el("p", { class: "banner", role: "alert" }, el("b", "", lead), " ", text);
  if (isStopped) {
    const shown = context && !context.simulation ? `What you see is from ${dateAndTime(context.now)}. ` : "";
    return alert("The stallgate command has stopped.", `${shown}Start it again, and this page goes on by itself.`);
  }
  const lost = context ? kindsThatAre(context, "lost") : [];
  const { since, message } = context?.feeds[lost[0]] ?? {};
  if (!since) return null;
  const what = lost.length > 2 ? "the cluster" : `the cluster's ${lost.join(" and ")}`;
  return alert(`The connection to ${what} is lost.`, `It has been tried again for ${age(since)}: ${message}`);
}

/** @param {Context} context */
export function footer(context) {
  const scope = context.namespace ? `namespace ${context.namespace}` : "all namespaces";
  const [hidden, polled] = [kindsThatAre(context, "forbidden"), kindsThatAre(context, "polled")];
  const missing = hidden.filter((kind) => SHOWN_KINDS.includes(kind));
  const notes = [
    context.simulation ? "A simulated run. Times are in UTC." : `Showing ${scope} of ${context.server}.`,
    missing.length > 0 && `You may not list ${missing.join(" or ")}.`,
    polled.length > 0 && `You may not watch ${polled.join(" or ")}, so they can be some seconds old.`,
  ];
  const licence = (/** @type {string} */ name) => el("a", { href: `vendor/${name.toLowerCase()}.LICENSE` }, name);
  const credit = el("span", "", "Drawn with ", licence("Preact"), " and ", licence("uPlot"), ".");
  return el("footer", "split small dim", el("span", "", notes.filter(Boolean).join(" ")), credit);
}
