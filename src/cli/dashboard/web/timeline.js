// A queue's work on one axis of time. Each row is a link, so it is made of elements and not drawn on a canvas.

import { el } from "./dom.js";
import { amounts, between, clock, count, dateAndTime, fromNow, tick } from "./format.js";
import { dim, empty, legend, workloadLink } from "./widgets.js";

const MINUTE = 60_000;
const STEPS = [1, 2, 5, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080, 43200].map((minutes) => minutes * MINUTE);
const MOST_TICKS = 7;
/** A service that has run for months must not squeeze what lies ahead into a sliver. */
const MOST_PAST_PER_FUTURE = 3;

/** @param {Span[]} spans */
function extent(spans) {
  const times = spans.flatMap(({ arrival, from, until }) => [arrival ?? from, from, until ?? from]).map(Date.parse);
  const [past, future] = [clock.now - Math.min(...times), Math.max(...times) - clock.now];
  const shownPast = Math.max(
    2 * MINUTE,
    future / 10,
    future > 0 ? Math.min(past, future * MOST_PAST_PER_FUTURE) : past,
  );
  const shownFuture = Math.max(future * 1.04, shownPast / 5);
  return { from: clock.now - shownPast, until: clock.now + shownFuture };
}

/** @param {Span} span */
function summary({ stage, arrival, from, until }) {
  if (arrival) return `starts ${fromNow(from)}`;
  if (stage === "running") return until ? `ends ${fromNow(until)}` : "no known end";
  return `${stage} after ${between(from, until ?? from)}`;
}

/**
 * @param {string} namespace
 * @param {NonNullable<QueuePage["timeline"]>} timeline
 */
export function timeline(namespace, { spans, moreRunning }) {
  if (!spans.length) return empty("Nothing runs, and nothing has an expected start.");
  const axis = extent(spans);
  const place = (/** @type {number} */ at) =>
    100 * Math.min(Math.max((at - axis.from) / (axis.until - axis.from), 0), 1);
  const stretch = (/** @type {string} */ classes, /** @type {number} */ from, /** @type {number} */ until) =>
    el("i", { class: classes, style: { left: `${place(from)}%`, width: `${place(until) - place(from)}%` } });

  const step = STEPS.find((length) => (axis.until - axis.from) / length <= MOST_TICKS) ?? (axis.until - axis.from) / 4;
  /** @type {number[]} */
  const ticks = [];
  for (let at = Math.ceil(axis.from / step) * step; at < axis.until; at += step) ticks.push(at);
  const rules = () => ticks.map((at) => stretch("rule", at, at));

  /** @param {Span} span */
  function stretches({ stage, arrival, from, until }) {
    const [start, end, open] = [Date.parse(from), until ? Date.parse(until) : axis.until, until ? "" : "open"];
    if (arrival) return [stretch("waits", Date.parse(arrival), start), stretch(`${stage} ${open}`, start, end)];
    if (stage !== "running") return stretch(`ended ${stage}`, start, end);
    return [stretch("used", start, clock.now), stretch(`ahead ${open}`, clock.now, end)];
  }

  /** @param {Span} span */
  function row(span) {
    const size = [span.pods > 1 && count(span.pods, "pod"), Object.keys(span.holds).length && amounts(span.holds)];
    const words = size.filter(Boolean).join(", ") + (span.flavors.length ? ` in ${span.flavors.join(" and ")}` : "");
    const end = span.until ? dateAndTime(span.until) : "an unknown time";
    const hint = `${dateAndTime(span.from)} until ${end}${span.basis ? `, ${span.basis}` : ""}`;
    return el(
      "li",
      { key: `${span.stage} ${span.name} ${span.arrival}` },
      el(
        "span",
        { class: "name", title: `${span.name} ${words}` },
        workloadLink(namespace, span.name),
        " ",
        dim(words),
      ),
      el("span", { class: "lane", title: hint }, rules(), stretches(span), stretch("now", clock.now, clock.now)),
      el("span", "dim outcome", summary(span)),
    );
  }

  const labels = [el("b", { style: { left: `${place(clock.now)}%` } }, "now")];
  for (const at of ticks) {
    const fromNowMark = Math.abs(place(at) - place(clock.now));
    if (fromNowMark < 7 || place(at) < 3 || place(at) > 97) continue;
    const attributes = { class: fromNowMark < 15 ? "near-now" : undefined, style: { left: `${place(at)}%` } };
    labels.push(el("span", attributes, tick(at, step / 1000)));
  }
  return [
    el("ul", "timeline", el("li", { "aria-hidden": true }, el("span", ""), el("span", "axis", labels)), spans.map(row)),
    moreRunning > 0 && el("p", "small dim", `Not shown: ${count(moreRunning, "running workload")} with a later end.`),
    legend([
      ["ended", "ended"],
      ["used", "running"],
      ["ahead", "expected to run on"],
      ["waits", "waiting"],
      ["reserved", "reserved"],
      ["expected", "expected"],
    ]),
  ];
}
