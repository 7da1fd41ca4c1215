// Shows the totals of the nodes on the map, and the legend with the number of nodes in each state.

/** @import {Child} from "./dom.js" */
/** @import {ClusterNode} from "./types.js" */

import { percent, total, usage } from "./amounts.js";
import { BASIC_RESOURCES } from "./controls.js";
import { bar, byId, element, setContent } from "./dom.js";
import { HEALTH_LABELS, healthOf, LABELS, rotationOf } from "./states.js";

/**
 * @param {string} title
 * @param {string} figure
 * @param {Child[]} rest
 */
const card = (title, figure, ...rest) =>
  element("div", {}, element("dt", {}, title), element("dd", {}, element("b", {}, figure), rest));

/**
 * @param {ClusterNode[]} nodes
 * @param {string} fill The resource by which the tiles are filled.
 */
export function showTotals(nodes, fill) {
  const offered = nodes.filter((node) => node.notOffered.length === 0).length;
  const cards = [...new Set([...BASIC_RESOURCES, fill])].map((resource) => {
    const sum = total(nodes, resource);
    return card(`${resource} requested`, `${percent(sum)}%`, usage(resource, sum), bar(percent(sum)));
  });
  const nodeCard = card("nodes", nodes.length.toLocaleString("en"), `${offered.toLocaleString("en")} on offer`);
  setContent(byId("totals"), [nodeCard, ...cards]);
}

/**
 * Lists the states that at least one of these nodes is in.
 * @param {ClusterNode[]} nodes
 */
export function showLegend(nodes) {
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const node of nodes) {
    for (const state of [healthOf(node), rotationOf(node)]) counts.set(state, (counts.get(state) ?? 0) + 1);
  }
  const entries = Object.entries(LABELS).map(([state, label]) => {
    const swatch = element("span", { className: "node" });
    swatch.dataset[state in HEALTH_LABELS ? "health" : "rotation"] = state;
    return counts.has(state) && element("li", {}, swatch, `${counts.get(state)?.toLocaleString("en")} ${label}`);
  });
  setContent(byId("legend"), entries);
}
