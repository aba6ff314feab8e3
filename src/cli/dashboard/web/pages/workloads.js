// The table of workloads, and one workload.

import { el } from "../dom.js";
import { amounts, between, count, dateAndTime, number } from "../format.js";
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
  reasonBadge,
  since,
  table,
  workloadLink,
} from "../widgets.js";

/** @type {Record<string, import("../widgets.js").Tone | undefined>} */
const TONES = { running: "busy", waiting: "wary", succeeded: "good", failed: "bad", preempted: "wary" };

/**
 * @param {string} stage
 * @param {number} [pods]
 */
const stageBadge = (stage, pods) => badge(TONES[stage] ?? "plain", pods ? `${number(pods)} ${stage}` : stage);

/** @param {View<Part<WorkloadRow>>} view */
export function workloads({ data, route, context }) {
  const stages = [
    ["", "All"],
    ["waiting", "Waiting"],
    ["running", "Running"],
  ];
  const pods = (/** @type {WorkloadRow} */ { waiting, running }) =>
    el("span", "badges", waiting > 0 && stageBadge("waiting", waiting), running > 0 && stageBadge("running", running));
  const rows = table(data.rows, (row) => `${row.namespace} ${row.queue} ${row.name}`, [
    { name: "Workload", cell: (row) => workloadLink(row.namespace, row.name) },
    { name: "Queue", cell: ({ namespace, queue }) => link({ page: "queue", namespace, name: queue }) },
    { name: "Pods", cell: pods },
    { name: "For", kind: "number", cell: (row) => since(row.since) },
    { name: "Reason", cell: ({ told }) => (told ? reasonBadge(told) : absent()) },
    { name: "Requests", kind: "prose", cell: (row) => amounts(row.requests) },
  ]);
  const nothing = empty(route.params.filter ? "No workload matches." : "There are none in any queue.");
  return [
    heading(null, "Workloads", dim(count(data.total, "workload"))),
    el("div", "toolbar", filter(route, "Filter by name or queue"), choice("stage", route.params.stage ?? "", stages)),
    el("div", "card", forbidden(context, "pods") ?? (data.total ? [rows, pager(data)] : nothing)),
  ];
}

/** @param {WorkloadPage["pods"]} pods */
function podTable(pods) {
  const waited = (/** @type {typeof pods.rows[0]} */ { stage, arrival, released }) => {
    if (released) return between(arrival, released);
    return stage === "waiting" ? since(arrival) : absent();
  };
  const rows = table(pods.rows, (pod) => pod.name, [
    { name: "Pod", cell: (pod) => pod.name },
    { name: "Stage", cell: (pod) => stageBadge(pod.stage) },
    { name: "Node", cell: ({ node }) => (node ? link({ page: "node", name: node }) : absent()) },
    pods.rows.some((pod) => pod.flavor) && { name: "Flavor", cell: (pod) => pod.flavor ?? absent() },
    { name: "Waited", kind: "number", cell: waited },
    { name: "Requests", kind: "prose", cell: (pod) => amounts(pod.requests) },
  ]);
  return [rows, pager(pods)];
}

/** @param {WorkloadPage["runs"]} runs */
function runTable(runs) {
  return table(runs, (run) => run.pod + run.until, [
    { name: "Pod", cell: (run) => run.pod },
    { name: "Outcome", cell: (run) => stageBadge(run.outcome) },
    { name: "Ran for", kind: "number", cell: (run) => between(run.from, run.until) },
    { name: "Ended", kind: "prose", cell: (run) => dateAndTime(run.until) },
  ]);
}

/** @param {View<WorkloadPage>} view */
export function workload({ data, route }) {
  const { namespace, name } = route;
  const stages = Object.entries(data.stages).map(([stage, pods]) => stageBadge(stage, pods));
  return [
    heading(
      link({ page: "workloads" }, "Workloads"),
      name,
      el("span", "badges", stages),
      data.queue ? dim("in queue ", link({ page: "queue", namespace, name: data.queue })) : dim(`in ${namespace}`),
      data.partOf && dim("part of ", workloadLink(namespace, data.partOf)),
    ),
    whyCard(route, name),
    data.pods.total > 0 && card("Pods", null, podTable(data.pods)),
    data.runs.length > 0 && card("Pods that have ended", dim("the latest first"), runTable(data.runs)),
  ];
}
