// Nodes as coloured cells: by their pressure, or by how much of them is requested.

import { el } from "./dom.js";
import { href } from "./route.js";
import { legend } from "./widgets.js";

/** A cell's level is the number of these percentages that it has reached. */
const LEVELS = { pressure: [5, 15, 30], requested: [1, 50, 90] };
/** From so many nodes on, tiles are small and have no text. */
const MANY = 48;

/** @typedef {keyof typeof LEVELS} Measure */

/**
 * A simulation has no pressure.
 * @param {View<unknown>} view
 * @returns {Measure}
 */
export function measureOf({ route, context }) {
  return context.simulation || route.params.colour === "requested" ? "requested" : "pressure";
}

/**
 * @param {Heat} heat
 * @param {Measure} measure
 */
export function heatClass(heat, measure) {
  const figure = heat[measure];
  if (measure === "pressure" && heat.state === "Stalled") return "stalled";
  if (figure !== null) return `${measure}-${LEVELS[measure].filter((level) => figure >= level).length}`;
  return { Calm: "pressure-0", Pressured: "pressure-2", Stalled: "stalled", Unknown: "unknown" }[heat.state];
}

/**
 * @param {Heat} heat
 * @param {Measure} measure
 */
export function describe({ state, pressure, requested }, measure) {
  if (measure === "requested") return `${Math.round(requested)}% requested`;
  return pressure === null ? state : `${state}, ${Math.round(pressure)}%`;
}

/**
 * @param {Tile[]} nodes
 * @param {Measure} measure
 * @param {number} total how many there are on the whole page
 */
export function tiles(nodes, measure, total) {
  const isSmall = total >= MANY;
  const tile = (/** @type {Tile} */ node) =>
    el(
      "a",
      {
        key: node.name,
        class: heatClass(node, measure),
        href: href({ page: "node", name: node.name }),
        title: `${node.name}: ${describe(node, measure)}`,
        // The table of nodes serves the keyboard better than thousands of stops would.
        tabIndex: isSmall ? -1 : undefined,
      },
      !isSmall && [el("b", "", node.name), describe(node, measure)],
    );
  return el("div", `tiles ${isSmall ? "small" : ""}`, nodes.map(tile));
}

/** @param {Measure} measure */
export function heatLegend(measure) {
  const labels = [`under ${LEVELS[measure][0]}%`, ...LEVELS[measure].map((level) => `${level}% or more`)];
  /** @type {[string, string][]} */
  const entries = labels.map((label, level) => [`${measure}-${level}`, label]);
  if (measure === "pressure") entries.push(["stalled", "stalled"], ["unknown", "unknown"]);
  return legend(entries);
}

/** @param {Record<NodeState, number>} states */
export function describeStates(states) {
  const order = /** @type {const} */ (["Stalled", "Pressured", "Unknown", "Calm"]);
  const present = order.filter((state) => states[state] > 0);
  return present.map((state) => `${states[state]} ${state.toLowerCase()}`).join(", ");
}
