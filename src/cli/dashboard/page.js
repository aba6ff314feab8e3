// Draws /state. Names and messages come from other people, so they only ever become text nodes.
"use strict";

const MOST_NODES = 100;
const STATES = ["Stalled", "Pressured", "Unknown", "Calm"];
// The heat of a sample is the number of these pressures that it has reached.
const HEAT = [5, 15, 30];

function el(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.flat().filter((child) => child !== null && child !== undefined));
  return element;
}

function table(headers, rows) {
  const row = (tag, cells) => el("tr", "", cells.map((cell) => el(tag, "", cell)));
  return el("table", "", row("th", headers), rows.map((cells) => row("td", cells)));
}

const note = (className, text) => el("p", `card ${className}`, text);
const count = (n, noun) => `${n} ${noun}${n === 1 ? "" : "s"}`;

function span(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  if (whole < 120) return `${whole}s`;
  return whole < 7200 ? `${Math.floor(whole / 60)}m` : `${Math.floor(whole / 3600)}h`;
}

function heat([, state, pressure]) {
  if (state === "Stalled") return "heat-stalled";
  if (pressure !== null) return `heat-${HEAT.filter((level) => pressure >= level).length}`;
  return { Calm: "heat-0", Pressured: "heat-2", Unknown: "heat-unknown" }[state];
}

// Every strip has `columns` cells, so that one moment is one column for all nodes.
function strip(points, columns) {
  const cells = points.map((point) => {
    const cell = el("i", heat(point));
    const [time, state, pressure] = point;
    cell.title = `${new Date(time * 1000).toLocaleTimeString()}: ${state}${pressure === null ? "" : `, ${pressure}%`}`;
    return cell;
  });
  return el("div", "strip", Array.from({ length: columns - points.length }, () => el("i")), cells);
}

function legend() {
  const labels = [`under ${HEAT[0]}%`, ...HEAT.map((level) => `${level}% or more`)];
  const keys = [...labels.map((label, level) => [level, label]), ["stalled", "stalled"], ["unknown", "unknown"]];
  return el("div", "legend small dim", keys.map(([key, label]) => el("span", "", el("i", `heat-${key}`), label)));
}

function nodes({ nodes: all, history }) {
  if (!all.length) return ["", note("dim", "The cluster has no nodes.")];
  const rank = (node) => STATES.indexOf(node.state);
  const shown = all.toSorted((a, b) => rank(a) - rank(b)).slice(0, MOST_NODES);
  const longest = shown.map((node) => history[node.name]).reduce((a, b) => (b.length > a.length ? b : a));
  const rows = shown.map((node) => [
    el("b", "", node.name),
    el("span", node.state, node.state + (node.closed ? ", closed" : node.avoided ? ", avoided" : "")),
    strip(history[node.name], longest.length),
    node.readings ? `${node.readings.pressure.toFixed(1)}% ${node.readings.dominant}` : "-",
    el("span", node.state === "Calm" ? "dim" : "", node.reason),
  ]);
  const period = `Pressure, last ${span(longest.at(-1)[0] - longest[0][0])}`;
  const card = el("div", "card", table(["Node", "State", period, "Now", "Reason"], rows), legend());
  if (all.every((node) => !node.readings)) card.append(el("p", "small dim", `No live figures: ${all[0].noReadings}`));
  const totals = STATES.map((state) => [all.filter((node) => node.state === state).length, state.toLowerCase()]);
  const summary = totals.filter(([n]) => n > 0).map((total) => total.join(" ")).join(", ");
  return [summary + (all.length > shown.length ? `; the worst ${shown.length} are shown` : ""), card];
}

function bar({ resource, label, used, cap, guaranteed }) {
  const scale = Math.max(cap ?? 0, used, guaranteed ?? 0) || 1;
  const part = (className, amount) => {
    const element = el("i", className);
    element.style.width = `${(100 * amount) / scale}%`;
    return element;
  };
  const parts = guaranteed === null
    ? [part("used", used)]
    : [part("borrowed", used), part("used", Math.min(used, guaranteed)), part("guarantee", guaranteed)];
  const heading = el("div", "split small", el("span", "dim", resource), el("span", "", label));
  return el("div", "resource", heading, cap === null && guaranteed === null ? null : el("div", "bar", parts));
}

function usage(title, tag, item) {
  const counts = `${item.running} running, ${item.waiting} waiting${item.pool ? `; pool ${item.pool}` : ""}`;
  const warnings = (item.warnings ?? []).map((warning) => el("p", "resource small warning", warning));
  return el("div", "card", el("div", "split", el("b", "", title), tag), el("p", "small dim", counts), item.bars.map(bar), warnings);
}

function queues({ queues: all, pools }) {
  const cards = [
    ...pools.map((pool) => usage(pool.name, el("span", "dim", "Pool"), pool)),
    ...all.map((queue) => usage(`${queue.namespace}/${queue.name}`, el("span", queue.state, queue.state), queue)),
  ];
  const running = all.reduce((sum, queue) => sum + queue.running, 0);
  return cards.length ? [`${count(running, "pod")} running`, el("div", "cards", cards)] : ["", note("dim", "There are no Queues.")];
}

function waiting({ queues: all, waiting: line }) {
  if (!line.length) return ["", note("dim", "Nothing is waiting.")];
  const rows = line.map((unit) => [
    `${unit.namespace}/${unit.queue}`,
    String(unit.position ?? "-"),
    el("b", "", unit.name),
    String(unit.pods),
    span((Date.now() - Date.parse(unit.since)) / 1000),
    el("span", "warning", unit.reason),
    unit.message,
  ]);
  const shown = line.reduce((sum, unit) => sum + unit.pods, 0);
  const total = Math.max(shown, all.reduce((sum, queue) => sum + queue.waiting, 0));
  const card = el("div", "card", table(["Queue", "Place", "Work", "Pods", "Waited", "Reason", ""], rows));
  return [count(total, "pod") + (total > shown ? "; the front of each queue is shown" : ""), card];
}

function section(id, draw, state, loaded, error) {
  const [summary, body] = loaded ? draw(state) : ["", error ? null : note("dim", "Loading…")];
  document.getElementById(`${id}-summary`).textContent = summary;
  document.getElementById(id).replaceChildren(...[error && note("error", error), body].filter(Boolean));
}

async function refresh() {
  const status = document.getElementById("status");
  try {
    const state = await (await fetch("state")).json();
    // Redrawing would take away the text that someone is about to copy.
    if (getSelection().isCollapsed) {
      document.getElementById("scope").textContent = `${state.server}, ${state.namespace ?? "all namespaces"}`;
      section("nodes", nodes, state, state.nodes, state.nodesError);
      section("queues", queues, state, state.queues, state.queuesError);
      section("waiting", waiting, state, state.queues, state.queuesError);
    }
    status.textContent = state.queuesError ? "out of date" : getSelection().isCollapsed ? "live" : "paused while text is selected";
    status.className = state.queuesError ? "error" : "";
  } catch {
    status.textContent = "out of date: stallgate dashboard has stopped";
    status.className = "error";
  }
  setTimeout(refresh, 1000);
}

refresh();
