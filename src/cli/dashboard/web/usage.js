// What a queue, a pool or a node uses: now, over time, by day, and against a budget.

import { chart } from "./chart.js";
import { el } from "./dom.js";
import { dateAndTime, fromNow, keyName, number, splitKey, unitOf } from "./format.js";
import { card, dim, empty, legend, resourceChoice } from "./widgets.js";

/** The share of a budget at which the leader warns. */
const NEARLY_SPENT = 0.8;
/** The chart by day begins with the first use, unless that would leave fewer. */
const FEWEST_DAYS = 7;

/**
 * @param {string} classes
 * @param {number} share
 */
const stretch = (classes, share) => el("i", { class: classes, style: { width: `${100 * Math.min(share, 1)}%` } });

/**
 * @param {Bar} bar
 * @param {number} [whole] what the full width stands for, if the bar has no cap of its own
 */
function track({ used, cap, guaranteed }, whole) {
  const scale = Math.max(cap ?? whole ?? 0, used, guaranteed ?? 0) || 1;
  if (cap === null && guaranteed === null && whole === undefined) return el("div", "bar unlimited");
  if (guaranteed === null) return el("div", "bar", stretch("used", used / scale));
  const parts = [stretch("borrowed", used / scale), stretch("used", Math.min(used, guaranteed) / scale)];
  return el("div", "bar", parts, guaranteed > 0 && stretch("guarantee", guaranteed / scale));
}

/**
 * @param {Bar} bar
 * @param {{name?: string, whole?: number}} [options]
 */
export function meter(bar, { name = keyName(bar.resource), whole } = {}) {
  return el("div", "meter", el("div", "split", name && dim(name), el("span", "", bar.label)), track(bar, whole));
}

/** @param {Bar[]} bars */
export const meters = (bars) => bars.map((bar) => meter(bar));

/** @param {Bar[]} bars */
export const limited = (bars) => bars.filter((bar) => bar.cap !== null || bar.guaranteed !== null);

/** @param {Bar[]} bars */
export function barLegend(bars) {
  if (bars.every((bar) => bar.guaranteed === null)) return null;
  return legend([
    ["used", "in use"],
    ["borrowed", "borrowed beyond the guarantee"],
    ["guarantee", "guarantee"],
  ]);
}

/**
 * The one that is nearest its cap, or else its guarantee, comes first.
 * @param {Bar[]} bars
 */
export function fullestFirst(bars) {
  const share = (/** @type {Bar} */ bar) => bar.used / (bar.cap || bar.guaranteed || Number.POSITIVE_INFINITY);
  return bars.toSorted((a, b) => share(b) - share(a));
}

/** @param {Trend} trend */
export function podsChart({ at, running, waiting }) {
  return chart({
    name: "Running and waiting pods over time",
    at,
    series: [
      { label: "running", values: running, colour: "use", shape: "area" },
      { label: "waiting", values: waiting, colour: "wait", shape: "steps" },
    ],
  });
}

/**
 * @param {Trend} trend
 * @param {Bar} bar
 */
function usageChart({ at, used }, { resource, cap, guaranteed }) {
  const unit = unitOf(resource);
  const values = at.map((_, index) => (used[resource]?.[index] ?? 0) / unit.size);
  /** @type {import("./chart.js").Series[]} */
  const series = [{ label: "in use", values, colour: "use", shape: "area" }];
  for (const { label, limit, colour } of [
    { label: "guarantee", limit: guaranteed, colour: "good" },
    { label: "cap", limit: cap, colour: "dim" },
  ]) {
    if (limit !== null) series.push({ label, values: at.map(() => limit / unit.size), colour, shape: "limit" });
  }
  return chart({ name: `${resource} in use over time`, at, series, unit: unit.name });
}

/** @param {string} resource */
const hoursOf = (resource) => (unitOf(resource).name ? `${unitOf(resource).name}-hours` : "hours");

/**
 * @param {Hours["byDay"]} byDay
 * @param {string} resource
 */
function daysChart({ days, hours }, resource) {
  if (!hours[resource]?.some(Boolean))
    return empty(`No use of ${keyName(resource)} is recorded in the last ${days.length} days.`);
  const first = Math.min(hours[resource].findIndex(Boolean), days.length - FEWEST_DAYS);
  const values = hours[resource].slice(first).map((value) => value / unitOf(resource).size);
  return chart({
    name: `Hours of ${resource} by day`,
    at: days.slice(first).map((day) => Date.parse(day) / 1000),
    series: [{ label: keyName(resource), values, colour: "use", shape: "days" }],
    unit: hoursOf(resource),
  });
}

/** @param {Hours["budget"][0]} balance */
function budgetMeter({ resource, spent, allowed }) {
  const [share, { size }] = [allowed > 0 ? spent / allowed : 1, unitOf(resource)];
  const tone = share >= 1 ? "spent" : share >= NEARLY_SPENT ? "nearly-spent" : "used";
  const label = `${number(spent / size)} of ${number(allowed / size)} ${hoursOf(resource)}`;
  return el("div", "meter", el("div", "split", dim(keyName(resource)), label), el("div", "bar", stretch(tone, share)));
}

/** @param {Hours["budget"]} budget */
export function budgetCard(budget) {
  if (!budget.length) return null;
  const { per, renews } = budget[0];
  const renewal = renews && el("span", { title: dateAndTime(renews) }, `, renews ${fromNow(renews)}`);
  return card("Budget", dim(`for each ${per.toLowerCase()}`, renewal), budget.map(budgetMeter));
}

/**
 * The three charts of a queue or a pool.
 * @param {Route} route
 * @param {Hours & {trend: Trend}} data
 * @param {Bar[]} bars
 */
export function history(route, { trend, byDay }, bars) {
  const isRequest = (/** @type {string} */ name) => name !== "pods" && !name.startsWith("limits.");
  const used = Object.keys(byDay.hours).filter((key) => isRequest(key) && !splitKey(key).flavor);
  const names = [...bars.map((bar) => bar.resource), ...used];
  const { resource, buttons } = resourceChoice(route, names);
  const unlimited = { resource, label: "", used: 0, cap: null, guaranteed: null };
  return [
    el("div", "toolbar", el("h2", "", "Over time"), buttons),
    el(
      "div",
      "columns three",
      card("Pods", null, podsChart(trend)),
      card(
        "Usage",
        dim(keyName(resource)),
        usageChart(trend, bars.find((bar) => bar.resource === resource) ?? unlimited),
      ),
      card("Usage by day", dim("UTC"), daysChart(byDay, resource)),
    ),
  ];
}
