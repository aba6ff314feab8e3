// The table of queues, and one queue.

import { el } from "../dom.js";
import { amounts, count, dateAndTime, duration, fromNow, number } from "../format.js";
import { adjust } from "../route.js";
import { timeline } from "../timeline.js";
import { barLegend, budgetCard, fullestFirst, history, meter, meters } from "../usage.js";
import {
  absent,
  attentionList,
  badge,
  card,
  choice,
  dim,
  empty,
  figures,
  filter,
  forbidden,
  heading,
  link,
  pager,
  reasonBadge,
  since,
  table,
  warningList,
  workloadLink,
} from "../widgets.js";

/**
 * @param {string} at
 * @param {string} [basis]
 */
const start = (at, basis) => el("time", { title: [dateAndTime(at), basis].filter(Boolean).join(", ") }, fromNow(at));

/** @param {QueueRow} queue */
function next({ namespace, head }) {
  if (!head) return absent();
  return [workloadLink(namespace, head.name), " ", reasonBadge(head)];
}

/** @param {QueueRow[]} rows */
export function queueTable(rows) {
  const name = (/** @type {QueueRow} */ { namespace, name, state }) => [
    link({ page: "queue", namespace, name }),
    state !== "Open" && [" ", badge("wary", state)],
  ];
  return table(rows, (row) => `${row.namespace}/${row.name}`, [
    { name: "Queue", cell: name },
    { name: "Pool", kind: "extra", cell: ({ pool }) => (pool ? link({ page: "pool", name: pool }) : absent()) },
    { name: "Running", kind: "number", cell: (row) => number(row.running) },
    { name: "Waiting", kind: "number", cell: (row) => number(row.waiting) },
    { name: "Fullest resource", kind: "usage", cell: (row) => meter(fullestFirst(row.bars)[0]) },
    { name: "Next in line", kind: "prose", cell: next },
    { name: "Waited", kind: "number", cell: ({ head }) => (head ? since(head.since) : absent()) },
    {
      name: "Starts",
      kind: "number",
      cell: ({ head }) => (head?.expectedStart ? start(head.expectedStart) : absent()),
    },
  ]);
}

/** @param {View<Part<QueueRow>>} view */
export function queues({ data, route, context }) {
  const { pool, sort = "waiting" } = route.params;
  const orders = [
    ["waiting", "Most waiting"],
    ["waited", "Longest wait"],
    ["running", "Most running"],
    ["name", "Name"],
  ];
  const onePool = pool && el("button", { type: "button", onClick: () => adjust({ pool: "" }) }, `Pool ${pool} ×`);
  const nothing = empty(route.params.filter || pool ? "No queue matches." : "There are no Queues.");
  return [
    heading(null, "Queues", dim(count(data.total, "queue"))),
    el("div", "toolbar", filter(route, "Filter by namespace or name"), onePool, choice("sort", sort, orders)),
    el("div", "card", forbidden(context, "queues") ?? (data.total ? [queueTable(data.rows), pager(data)] : nothing)),
  ];
}

/**
 * @param {string} namespace
 * @param {Part<LineRow>} line
 */
function lineTable(namespace, line) {
  if (!line.total) return empty("Nothing is waiting.");
  const reason = (/** @type {LineRow} */ row) => [
    badge(row.needsSomeone ? "bad" : "plain", row.reason),
    " ",
    row.message,
  ];
  const expected = (/** @type {LineRow} */ row) =>
    row.start ? start(row.start.at, row.start.basis) : el("span", { class: "dim hint", title: row.noStart }, "unknown");
  const rows = table(line.rows, (row) => `${row.name} ${row.since}`, [
    { name: "Place", kind: "number", cell: (row) => (row.position === null ? absent() : number(row.position)) },
    { name: "Workload", cell: (row) => workloadLink(namespace, row.name) },
    { name: "Pods", kind: "number", cell: (row) => number(row.pods) },
    { name: "Next needs", kind: "extra", cell: (row) => amounts(row.needs) },
    { name: "Waited", kind: "number", cell: (row) => since(row.since) },
    { name: "Starts", kind: "number", cell: expected },
    { name: "Reason", kind: "prose", cell: reason },
  ]);
  return [rows, pager(line)];
}

/** @param {QueuePage} data */
function totals({ queue, recent, wouldHaveWaited, overQuotaSeconds }) {
  const { head } = queue;
  return figures([
    { name: "Running pods", value: number(queue.running) },
    wouldHaveWaited === null
      ? { name: "Waiting pods", value: number(queue.waiting) }
      : {
          name: "Would have waited",
          value: number(wouldHaveWaited),
          note: `pods, in audit mode; over its quota for ${duration(overQuotaSeconds ?? 0)}`,
        },
    { name: "Next start", value: head?.expectedStart ? start(head.expectedStart) : "–", note: head?.name },
    { name: "Median wait", value: recent?.medianWait ?? "–", note: recent && `longest ${recent.longestWait}` },
  ]);
}

/** @param {View<QueuePage>} view */
export function queue({ data, route, context }) {
  const { namespace, name, state, pool, bars } = data.queue;
  const hasProblems = data.attention.length + data.warnings.length > 0;
  const denied = forbidden(context, "pods");
  return [
    heading(
      link({ page: "queues" }, "Queues"),
      `${namespace}/${name}`,
      badge(state === "Open" ? "good" : "wary", state),
      pool && dim("in pool ", link({ page: "pool", name: pool })),
    ),
    hasProblems && el("section", "card", attentionList(data.attention), warningList(data.warnings)),
    totals(data),
    el("div", "columns", card("Usage now", barLegend(bars), meters(bars)), budgetCard(data.budget)),
    card("Timeline", null, data.timeline ? timeline(namespace, data.timeline) : denied),
    card("Line", null, data.line ? lineTable(namespace, data.line) : denied),
    history(route, data, bars),
  ];
}
