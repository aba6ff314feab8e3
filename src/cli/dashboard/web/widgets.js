// The parts that several pages share.

import { el, typed } from "./dom.js";
import { age, dateAndTime, keyName, number } from "./format.js";
import { adjust, href, title } from "./route.js";

/** @typedef {"good" | "wary" | "bad" | "plain" | "busy"} Tone */

/**
 * @param {Link} to
 * @param {Child} text
 * @param {Params} [params]
 */
export const link = (to, text = title(to), params = {}) => el("a", { href: href(to, params) }, text);

/**
 * @param {string} namespace
 * @param {string} name such as job/train
 */
export const workloadLink = (namespace, name) => link({ page: "workload", namespace, name });

/**
 * @param {Tone} tone
 * @param {Child} text
 */
export const badge = (tone, text) => el("span", `badge ${tone}`, text);

/** @param {Told} told */
export const reasonBadge = ({ reason, message, blocked }) =>
  el("span", { title: message }, badge(blocked ? "bad" : "plain", reason));

/** @param {Child[]} text */
export const dim = (...text) => el("span", "dim", ...text);

/** For a cell with no value. A narrow window leaves such a cell out. */
export const absent = () => el("span", "dim absent", "–");

/** @param {Child[]} text */
export const empty = (...text) => el("p", "empty", ...text);

/** @param {string} time */
export const since = (time) => el("time", { dateTime: time, title: dateAndTime(time) }, age(time));

/**
 * @param {string} name
 * @param {Child} aside
 * @param {Child[]} body
 */
export function card(name, aside, ...body) {
  return el("section", "card", el("header", "", el("h2", "", name), el("div", "aside", aside)), ...body);
}

/**
 * @param {Child} kind what stands above the name
 * @param {string} name
 * @param {Child[]} beside
 */
export function heading(kind, name, ...beside) {
  const line = el("div", "title", el("h1", { tabIndex: -1 }, name), ...beside);
  return el("div", "heading", kind && el("p", "dim", kind), line);
}

/**
 * @param {{name: string, value: Child, note?: Child, tone?: Tone, to?: string}[]} all
 */
export function figures(all) {
  const figure = (/** @type {typeof all[0]} */ { name, value, note, tone = "plain", to }) =>
    el(to ? "a" : "div", { class: "card figure", href: to }, dim(name), el("b", tone, value), note && dim(note));
  return el("div", "figures", all.map(figure));
}

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} name
 * @property {(row: Row) => Child} cell
 * @property {string} [kind] classes: `number`, `prose` for the column that takes the spare width, `extra` for one that a narrow
 *   window leaves out
 */

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf keeps the focus and a selection on a row while others come and go
 * @param {(Column<Row> | false)[]} wanted
 */
export function table(rows, keyOf, wanted) {
  const columns = wanted.filter((column) => column !== false);
  const headers = columns.map(({ name, kind }) => el("th", { class: kind, scope: "col" }, name));
  const cells = (/** @type {Row} */ row) =>
    columns.map(({ name, kind, cell }) => el("td", { class: kind, "data-name": name }, cell(row)));
  const body = rows.map((row) => el("tr", { key: keyOf(row) }, cells(row)));
  return el("div", "scroll", el("table", "", el("thead", "", el("tr", "", headers)), el("tbody", "", body)));
}

/** @param {Part<unknown>} part */
export function pager({ from, total, size }) {
  if (total <= size) return null;
  const button = (/** @type {string} */ name, /** @type {number} */ to) => {
    const disabled = to < 0 || to >= total || to === from;
    return el("button", { type: "button", disabled, onClick: () => adjust({ from: to ? String(to) : "" }) }, name);
  };
  return el(
    "nav",
    { class: "pager", "aria-label": "Rows" },
    dim(`${number(from + 1)}–${number(Math.min(from + size, total))} of ${number(total)}`),
    button("First", 0),
    button("Previous", from - size),
    button("Next", from + size),
    button("Last", Math.floor((total - 1) / size) * size),
  );
}

/**
 * @param {Route} route
 * @param {string} hint
 */
export function filter(route, hint) {
  const wanted = route.params.filter ?? "";
  return el("input", {
    type: "search",
    class: "filter",
    placeholder: hint,
    "aria-label": hint,
    // The address lags behind the keys, so it sets the text only while nobody types.
    ref: (/** @type {HTMLInputElement | null} */ field) => {
      if (field && field !== document.activeElement) field.value = wanted;
    },
    onInput: (/** @type {Event} */ event) => adjust({ filter: typed(event), from: "" }),
  });
}

/**
 * Buttons that set one parameter of the address.
 * @param {string} param
 * @param {string} chosen
 * @param {string[][]} options each a value, and its label if that differs
 */
export function choice(param, chosen, options) {
  if (options.length < 2) return null;
  const button = (/** @type {string[]} */ [value, label = value]) => {
    const onClick = () => adjust({ [param]: value, from: "" });
    return el("button", { type: "button", "aria-pressed": value === chosen, onClick }, label);
  };
  return el("div", { class: "choice", role: "group", "aria-label": param }, options.map(button));
}

/**
 * The resource that the address names, or else a device, since that is usually what is scarce.
 * @param {Route} route
 * @param {string[]} all
 */
export function resourceChoice(route, all) {
  const resources = [...new Set(all)].sort();
  const usual = resources.find((name) => name.includes("/") && !name.startsWith("limits.")) ?? resources[0] ?? "cpu";
  const resource = resources.includes(route.params.resource) ? route.params.resource : usual;
  const options = resources.map((key) => [key, keyName(key)]);
  return { resource, buttons: choice("resource", resource, options) };
}

/** @param {Attention[]} items */
export function attentionList(items) {
  const row = (/** @type {Attention} */ { topic, isUrgent, about, message, since: from }) =>
    el(
      "li",
      { key: topic + (about ? href(about) : message) },
      el("span", "", badge(isUrgent ? "bad" : "wary", topic)),
      el("p", "", about && el("b", "", link(about), " "), message),
      from && dim(since(from)),
    );
  return el("ul", "attention", items.map(row));
}

/** @param {string[]} warnings */
export function warningList(warnings) {
  return attentionList(
    warnings.map((message) => ({ topic: "Warning", isUrgent: false, about: null, message, since: null })),
  );
}

/**
 * What stands in place of a kind that the user may not list.
 * @param {Context} context
 * @param {string} plural
 */
export function forbidden(context, plural) {
  const feed = context.feeds[plural];
  if (feed?.state !== "forbidden") return null;
  const advice = `You may not list ${plural}. Ask an administrator for the rights to list and watch them.`;
  const answer = el("details", "small", el("summary", "", "The API server's answer"), feed.message);
  return el("div", "empty", el("p", "", advice), answer);
}

/** @param {[string, string][]} entries each the classes of a swatch, and its meaning */
export function legend(entries) {
  const entry = (/** @type {string[]} */ [classes, meaning]) => el("span", "", el("i", `swatch ${classes}`), meaning);
  return el("div", "legend", entries.map(entry));
}
