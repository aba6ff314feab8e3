// The fleet as a heat map, and one node.

import { chart } from "../chart.js";
import { el } from "../dom.js";
import { age, amounts, between, bytes, clock, count, dateAndTime } from "../format.js";
import { describe, describeStates, heatClass, heatLegend, measureOf, tiles } from "../heat.js";
import { meters } from "../usage.js";
import { whyCard } from "../why.js";
import {
  absent,
  badge,
  card,
  choice,
  dim,
  empty,
  filter,
  forbidden,
  heading,
  link,
  pager,
  since,
  table,
} from "../widgets.js";

/** @type {Record<NodeState, import("../widgets.js").Tone>} */
const TONES = { Calm: "good", Pressured: "wary", Stalled: "bad", Unknown: "plain" };

/**
 * @param {NodeSummary} node
 * @param {Context} context
 */
function badges({ state, marks }, context) {
  const mark = (/** @type {string} */ name) => badge(name === "closed" || name === "not ready" ? "bad" : "wary", name);
  return el("span", "badges", !context.simulation && badge(TONES[state], state), marks.map(mark));
}

/** @param {View<NodesPage>} view */
function strips(view) {
  const [{ data, context }, measure] = [view, measureOf(view)];
  const cell = (/** @type {NodeRow["strip"][0]} */ sample) =>
    el("i", { class: heatClass(sample, measure), title: `${dateAndTime(sample.at)}: ${describe(sample, measure)}` });
  // Each strip ends at the present, and has as many cells as the longest.
  const strip = (/** @type {NodeRow} */ row) => {
    const width = `${(100 * row.strip.length) / Math.max(data.columns, 1)}%`;
    return el("div", "strip", el("div", { style: { width } }, row.strip.map(cell)));
  };
  const figure = (/** @type {NodeRow} */ row) => (row[measure] === null ? "–" : `${row[measure].toFixed(1)}%`);
  return table(data.table.rows, (row) => row.name, [
    { name: "Node", cell: (row) => link({ page: "node", name: row.name }) },
    !context.simulation && { name: "State", cell: (row) => badges(row, context) },
    { name: "Now", kind: "number", cell: figure },
    { name: data.from ? `The last ${age(data.from)}` : "Over time", kind: "history", cell: strip },
    !context.simulation && { name: "Reason", kind: "prose", cell: (row) => dim(row.reason ?? "It is not judged yet.") },
  ]);
}

/** @param {View<NodesPage>} view */
export function nodes(view) {
  const [{ data, route, context }, measure] = [view, measureOf(view)];
  const denied = forbidden(context, "nodes");
  if (denied) return [heading(null, "Nodes"), el("div", "card", denied)];

  const colours = choice("colour", measure, [
    ["pressure", "Pressure"],
    ["requested", "Requests"],
  ]);
  const group = (/** @type {NodesPage["groups"][0]} */ { pools, tiles: members }) => [
    data.groups.length > 1 && el("h3", "", pools ? `Pool ${pools}` : "In no pool"),
    tiles(members, measure, data.table.total),
  ];
  const unread = data.whyUnread && `No live figures for ${count(data.unread, "node")}: ${data.whyUnread}.`;
  const name = measure === "pressure" ? "Pressure" : "Requests";
  return [
    heading(null, "Nodes", !context.simulation && dim(describeStates(data.states))),
    el("div", "toolbar", filter(route, "Filter by name or state"), !context.simulation && colours),
    data.table.total === 0
      ? el("div", "card", empty(route.params.filter ? "No node matches." : "There are no nodes."))
      : [
          card(
            `${name} now`,
            null,
            data.groups.map(group),
            heatLegend(measure),
            unread && el("p", "small dim", unread),
          ),
          card(`${name} over time`, !context.simulation && dim("the worst first"), strips(view), pager(data.table)),
        ],
  ];
}

/** @param {NodePage} data */
function pressureChart({ trend, stalls, stallAbove, whyUnread }) {
  if (whyUnread && trend.cpu.every((value) => value === null)) return empty(`No live figures: ${whyUnread}.`);
  /** @type {import("../chart.js").Series[]} */
  const series = [
    { label: "memory", values: trend.memory, colour: "wait", shape: "line" },
    { label: "cpu", values: trend.cpu, colour: "use", shape: "line" },
    { label: "io", values: trend.io, colour: "good", shape: "line" },
    // The last is drawn on top, and this is the one that closes a node.
    { label: "memory stall", values: trend.stall, colour: "hot", shape: "line" },
  ];
  if (stallAbove !== null) {
    series.push({ label: "stalled above", values: trend.at.map(() => stallAbove), colour: "hot", shape: "limit" });
  }
  const shaded = stalls.map(({ from, until }) => [
    Date.parse(from) / 1000,
    (until ? Date.parse(until) : clock.now) / 1000,
  ]);
  return chart({ name: "Pressure over time", at: trend.at, series, unit: "%", shaded });
}

/** @param {string} pod as namespace/name */
function podLink(pod) {
  const [namespace, name] = pod.split("/");
  return link({ page: "workload", namespace, name: `pod/${name}` }, pod);
}

/** @param {Stall[]} stalls */
function stallTable(stalls) {
  const cause = (/** @type {Stall["causes"][0]} */ { pod, usedBytes, requestedBytes }) =>
    el("div", "", podLink(pod), dim(` used ${bytes(usedBytes)}, asked for ${bytes(requestedBytes)}`));
  const evicted = (/** @type {string} */ pod) => el("div", "", badge("wary", "evicted"), ` ${pod}`);
  return table(stalls, (stall) => stall.from, [
    { name: "From", cell: ({ from }) => dateAndTime(from) },
    { name: "For", cell: ({ from, until }) => (until ? between(from, until) : badge("bad", `${age(from)} so far`)) },
    {
      name: "Pods behind it",
      kind: "prose",
      cell: (stall) => [
        stall.causes.length ? stall.causes.map(cause) : dim("None is known."),
        stall.evicted.map(evicted),
      ],
    },
    { name: "Reason", kind: "prose", cell: ({ reason }) => reason },
  ]);
}

/** @param {View<NodePage>} view */
function pods({ data, context }) {
  const rows = table(data.pods.rows, (pod) => `${pod.namespace}/${pod.name}`, [
    { name: "Pod", cell: (pod) => podLink(`${pod.namespace}/${pod.name}`) },
    {
      name: "Queue",
      cell: ({ namespace, queue }) => (queue ? link({ page: "queue", namespace, name: queue }) : absent()),
    },
    { name: "Running for", cell: (pod) => since(pod.since) },
    { name: "Requests", kind: "prose", cell: (pod) => amounts(pod.requests) },
  ]);
  const body = data.pods.total ? [rows, pager(data.pods)] : empty("No pod is on it.");
  return card(
    "Pods",
    context.namespace && dim(`only those of ${context.namespace}`),
    forbidden(context, "pods") ?? body,
  );
}

/** @param {View<NodePage>} view */
export function node(view) {
  const { data, route, context } = view;
  const requests = card("Requests", null, meters(data.bars));
  const pools = data.node.pools.map((name) => dim("pool ", link({ page: "pool", name })));
  const top = heading(link({ page: "nodes" }, "Nodes"), data.node.name, badges(data.node, context), pools);
  if (context.simulation) {
    /** @type {import("../chart.js").Series[]} */
    const series = [{ label: "fullest resource", values: data.trend.requested, colour: "use", shape: "area" }];
    const requested = chart({ name: "Requests over time", at: data.trend.at, series, unit: "%" });
    return [top, el("div", "columns wide-first", card("Requests over time", null, requested), requests), pods(view)];
  }
  const stalls = data.stalls.length
    ? stallTable(data.stalls)
    : empty("No stall is on record. Only nodes that a PressurePolicy selects have a history.");
  const pressure = card("Pressure", dim("share of time spent waiting; stalls are shaded"), pressureChart(data));
  return [
    top,
    el("div", "columns wide-first", pressure, requests),
    card("Stalls and closures", null, forbidden(context, "pressurepolicies") ?? stalls),
    whyCard(route, `node/${data.node.name}`),
    pods(view),
  ];
}
