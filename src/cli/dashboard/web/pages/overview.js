// The first page: what needs a person, and then how busy everything is.

import { el } from "../dom.js";
import { age, count, number } from "../format.js";
import { describeStates, heatLegend, measureOf, tiles } from "../heat.js";
import { adjust, href, title } from "../route.js";
import { fullestFirst, limited, meters, podsChart } from "../usage.js";
import { attentionList, badge, card, dim, empty, figures, forbidden, heading, link } from "../widgets.js";
import { queueTable } from "./queues.js";

const ITEMS_AT_FIRST = 6;

/** @param {View<OverviewPage>} view */
function attention({ data, route, context }) {
  if (!data.attention.length) {
    const isPartial = ["nodes", "pools", "queues"].some((kind) => context.feeds[kind]);
    const text = isPartial
      ? "Nothing that you can see needs a person."
      : "No node is stalled, no queue is stuck, no budget is spent, and no guarantee is overdue.";
    return el("section", "card all-clear", badge("good", "All clear"), text);
  }
  const shown = route.params.all ? data.attention : data.attention.slice(0, ITEMS_AT_FIRST);
  const onClick = () => adjust({ all: route.params.all ? "" : "yes" });
  const more = el("button", { type: "button", onClick }, route.params.all ? "Show fewer" : "Show more");
  const tally = shown.length < data.attentionTotal && dim(`${shown.length} of ${number(data.attentionTotal)}`);
  return card("Needs attention", [tally, data.attention.length > ITEMS_AT_FIRST && more], attentionList(shown));
}

/** @param {View<OverviewPage>} view */
function fleet(view) {
  const { data, context } = view;
  const [total, measure] = [sum(data.states), measureOf(view)];
  const map = total ? [tiles(data.tiles, measure, total), heatLegend(measure)] : empty("There are no nodes.");
  const all = link(
    { page: "nodes" },
    total > data.tiles.length ? `${data.tiles.length} of ${number(total)} nodes` : "All nodes",
  );
  return card(
    measure === "pressure" ? "Pressure on nodes" : "Requests on nodes",
    all,
    forbidden(context, "nodes") ?? map,
  );
}

/** @param {View<OverviewPage>} view */
function pools({ data, context }) {
  const pool = (/** @type {TreeRow} */ { about, running, waiting, bars }) =>
    el(
      "div",
      { class: "pool", key: about.name },
      el("div", "split", el("b", "", link(about)), dim(`${number(running)} running, ${number(waiting)} waiting`)),
      meters(fullestFirst(limited(bars)).slice(0, data.pools.length > 1 ? 1 : 4)),
    );
  const body = data.pools.length ? data.pools.map(pool) : empty("There are no Pools.");
  return card("Pools", link({ page: "pools" }, "The pool tree"), forbidden(context, "pools") ?? body);
}

/** @param {Record<string, number>} counts */
const sum = (counts) => Object.values(counts).reduce((total, n) => total + n, 0);

/** @param {View<OverviewPage>} view */
function totals({ data, context }) {
  const [oldest, seesNodes] = [data.heads.at(0), context.feeds.nodes?.state !== "forbidden"];
  const oldestQueue = oldest && { page: "queue", namespace: oldest.namespace, name: oldest.name };
  return figures([
    {
      name: "Running pods",
      value: number(data.running),
      note: count(data.queues, "queue"),
      to: href({ page: "workloads" }, { stage: "running" }),
    },
    {
      name: "Waiting pods",
      value: number(data.waiting),
      note: `in ${count(data.queuesWaiting, "queue")}`,
      to: href({ page: "workloads" }, { stage: "waiting" }),
    },
    {
      name: "Longest wait",
      value: oldest?.head ? age(oldest.head.since) : "–",
      note: oldestQueue ? `of the next in ${title(oldestQueue)}` : "nothing waits",
      to: oldestQueue && href(oldestQueue),
    },
    {
      name: "Nodes",
      value: seesNodes ? number(sum(data.states)) : "–",
      note: context.simulation ? "pressure is not simulated" : seesNodes ? describeStates(data.states) : "not visible",
      to: href({ page: "nodes" }),
    },
  ]);
}

/** @param {View<OverviewPage>} view */
export function overview(view) {
  const { data, context } = view;
  const nothing = empty(data.queues ? "Nothing is waiting." : "There are no Queues.");
  const heads = forbidden(context, "queues") ?? (data.heads.length ? queueTable(data.heads) : nothing);
  return [
    heading(null, "Overview"),
    attention(view),
    totals(view),
    el("div", "columns three", card("Pods over time", null, podsChart(data.trend)), fleet(view), pools(view)),
    card("Waiting longest", link({ page: "queues" }, "All queues"), heads),
  ];
}
