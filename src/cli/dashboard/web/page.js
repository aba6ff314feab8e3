// Follows the address, keeps the data of its page fresh, and draws it. ../pages/*.rs make the data, and types.d.ts describes it.

import { Subscription } from "./api.js";
import { el } from "./dom.js";
import { setClock } from "./format.js";
import { helpDialog, onKey } from "./keys.js";
import { node, nodes } from "./pages/nodes.js";
import { overview } from "./pages/overview.js";
import { pool, pools } from "./pages/pools.js";
import { queue, queues } from "./pages/queues.js";
import { workload, workloads } from "./pages/workloads.js";
import { adjust, current, title } from "./route.js";
import { banner, footer, prefersDark, restoreTheme, topBar } from "./shell.js";
import { render } from "./vendor/preact.js";
import { empty, forbidden, heading, link } from "./widgets.js";

/** @type {Map<string, (view: View<never>) => Child>} */
const PAGES = new Map(Object.entries({ overview, nodes, node, pools, pool, queues, queue, workloads, workload }));
/** The old page stays for so long while the next one loads, which spares a flash of nothing. */
const PATIENCE_MS = 200;

/** @type {{reply: Reply<never>, subject: string} | undefined} */
let latest;
let isStopped = false;
let drawnSubject = "";

/** @param {Link} about */
const subjectOf = ({ page, namespace, name }) => JSON.stringify([page, namespace, name]);

/** @type {Subscription<never>} */
const subscription = new Subscription((reply, page, { namespace, name }) => {
  isStopped = reply === null;
  if (reply) {
    latest = { reply, subject: subjectOf({ page, namespace, name }) };
    setClock(reply.context);
    // The command picks the first moment of a simulation, and links must name it.
    if (reply.context.simulation && !current().params.at) adjust({ at: String(reply.context.simulation.at) });
  }
  draw();
});

/** @param {Route} route */
function content(route) {
  const view = PAGES.get(route.page);
  const problem = (/** @type {Child} */ text) => [heading(null, title(route) || "Not found"), el("div", "card", text)];
  if (!view) return problem(empty("There is no such page. ", link({ page: "overview" }, "Go to the overview.")));
  const reply = latest?.subject === subjectOf(route) ? latest.reply : undefined;
  if (reply?.error) {
    const sentence = `${reply.error[0].toUpperCase()}${reply.error.slice(1)}.`;
    return problem(forbidden(reply.context, `${route.page}s`) ?? empty(sentence));
  }
  if (!reply?.data) return isStopped ? null : empty("Loading…");
  return view({ data: reply.data, route, context: reply.context });
}

function draw() {
  const [route, context] = [current(), latest?.reply.context];
  const subject = subjectOf(route);
  const main = el("main", { key: subject }, banner(context, isStopped), content(route));
  const app = /** @type {HTMLElement} */ (document.getElementById("app"));
  render([topBar(route, context, isStopped), main, context && footer(context), helpDialog()], app);

  const name = document.querySelector("h1");
  document.title = `${context?.urgent ? `(${context.urgent}) ` : ""}${name ? `${name.textContent} · ` : ""}stallgate`;
  if (name && subject !== drawnSubject) {
    // A screen reader then announces the new page, and Tab starts from its top.
    if (drawnSubject && document.activeElement?.id !== "search") name.focus({ preventScroll: true });
    scrollTo(0, 0);
    drawnSubject = subject;
  }
}

function navigate() {
  const { page, namespace, name, params } = current();
  subscription.follow(PAGES.has(page) ? page : "overview", { ...params, namespace, name });
  setTimeout(draw, subjectOf({ page, namespace, name }) === drawnSubject ? 0 : PATIENCE_MS);
}

restoreTheme();
addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
prefersDark.addEventListener("change", draw);
navigate();
