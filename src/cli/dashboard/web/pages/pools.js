// The tree of pools and queues, and one pool.

import { el } from "../dom.js";
import { count, number, splitKey } from "../format.js";
import { href } from "../route.js";
import { barLegend, budgetCard, history, limited, meter, meters } from "../usage.js";
import {
  absent,
  card,
  dim,
  empty,
  figures,
  forbidden,
  heading,
  link,
  resourceChoice,
  table,
  warningList,
} from "../widgets.js";

/** @param {TreeRow} row */
function branch({ about, depth, moreQueues }) {
  const name = about.page === "pool" ? el("b", "", link(about)) : link(about);
  const more = moreQueues > 0 && link({ page: "queues" }, count(moreQueues, "more queue"), { pool: about.name });
  const attributes = { class: `branch ${depth ? "nested" : ""}`, style: { "--depth": depth } };
  return el("div", attributes, name, about.page === "pool" && dim(" pool", more && [", with ", more]));
}

/**
 * A column of bars for all flavors together, and one for each. All show the same resource.
 * @param {Route} route
 * @param {TreeRow[]} rows
 */
function tree(route, rows) {
  const everyBar = rows.flatMap((row) => row.bars);
  const resources = limited(everyBar).map((bar) => splitKey(bar.resource).resource);
  const { resource, buttons } = resourceChoice(route, resources);
  const inFlavors = new Set(everyBar.map((bar) => bar.resource).filter((key) => key.startsWith(`${resource}@`)));

  /**
   * @param {string} name
   * @param {string} key
   */
  function column(name, key) {
    const barOf = (/** @type {TreeRow} */ row) => row.bars.find((bar) => bar.resource === key);
    // A row without a cap of its own is drawn against the nearest cap above it.
    /** @type {(number | undefined)[]} */
    const capAtDepth = [];
    const cells = new Map();
    for (const row of rows) {
      const bar = barOf(row);
      capAtDepth[row.depth] = bar?.cap ?? capAtDepth[row.depth - 1];
      cells.set(row, bar ? meter(bar, { name: "", whole: capAtDepth[row.depth] }) : absent());
    }
    return { name, kind: "usage", cell: (/** @type {TreeRow} */ row) => cells.get(row) };
  }

  const body = table(rows, (row) => href(row.about), [
    { name: "Pool or queue", cell: branch },
    { name: "Running", kind: "number", cell: (row) => number(row.running) },
    { name: "Waiting", kind: "number", cell: (row) => number(row.waiting) },
    column(inFlavors.size ? "All flavors" : resource, resource),
    ...[...inFlavors].sort().map((key) => column(`Flavor ${splitKey(key).flavor}`, key)),
  ]);
  return card("Usage against guarantee and quota", buttons ?? dim(resource), body, barLegend(everyBar));
}

/** @param {View<PoolsPage>} view */
export function pools({ data, route, context }) {
  const problem = forbidden(context, "pools") ?? (!data.tree.length && empty("There are no Pools."));
  const outside =
    data.queuesOutside > 0 && dim(link({ page: "queues" }, count(data.queuesOutside, "queue")), " in no pool");
  return [heading(null, "Pools", outside), problem ? el("div", "card", problem) : tree(route, data.tree)];
}

/** @param {View<PoolPage>} view */
export function pool({ data, route }) {
  const [own] = data.tree;
  const bars = limited(own.bars).length ? limited(own.bars) : own.bars;
  const parent = data.parent && dim("part of ", link({ page: "pool", name: data.parent }));
  const nodes = data.openNodes === null ? "it selects none itself" : `${number(data.closedNodes ?? 0)} closed`;
  const outside = data.outside.length > 0 && el("p", "small dim", `Taken from outside by ${data.outside.join(", ")}.`);
  return [
    heading(link({ page: "pools" }, "Pools"), route.name, parent),
    data.warnings.length > 0 && el("section", "card", warningList(data.warnings)),
    figures([
      { name: "Running pods", value: number(own.running) },
      { name: "Waiting pods", value: number(own.waiting) },
      { name: "Open nodes", value: data.openNodes === null ? "–" : number(data.openNodes), note: nodes },
      { name: "Reclaims after", value: data.reclaimAfter ?? "never" },
    ]),
    tree(route, data.tree),
    el("div", "columns", card("Usage now", null, meters(bars), outside), budgetCard(data.budget)),
    history(route, data, bars),
  ];
}
