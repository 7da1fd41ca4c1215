// Draws the map, which has one tile for each node, arranged in groups. A change to a node repaints only its own tile.

/** @import {ClusterNode, NodeFit} from "./types.js" */

import { percent, total, usage } from "./amounts.js";
import { bar, byId, element, setText } from "./dom.js";
import { healthOf, LABELS, rotationOf } from "./states.js";
import { count } from "./words.js";

const VERDICT_LABELS = { Fits: "fits", No: "does not fit", Unknown: "may fit" };

const byName = new Intl.Collator("en", { numeric: true }).compare;
const root = byId("map");
/** @type {Map<string, HTMLButtonElement>} */
const tiles = new Map();
/**
 * The groups by label value. The key null stands for the nodes that lack the label.
 * @type {Map<string | null, ReturnType<typeof createGroup>>}
 */
const groups = new Map();

/** @param {string} name */
export const tileOf = (name) => tiles.get(name);

/** @param {(name: string) => void} pick */
export function onPick(pick) {
  root.addEventListener("click", ({ target }) => {
    const tile = target instanceof Element && target.closest("button");
    if (tile) pick(tile.value);
  });
}

/**
 * Creates or updates the node's tile. A new tile appears on the map with the next call of `arrange`.
 * @param {ClusterNode} node
 * @param {{fill: string, isPicked?: boolean, fit?: NodeFit}} look
 */
export function paint(node, { fill, isPicked, fit }) {
  const { name } = node;
  const tile =
    tiles.get(name) ?? element("button", { className: "node", value: name, tabIndex: -1 }, element("span", {}, name));
  tiles.set(name, tile);
  const sum = total([node], fill);
  const health = healthOf(node);
  const rotation = rotationOf(node);
  Object.assign(tile.dataset, { health, rotation, verdict: fit?.verdict ?? "", percent: percent(sum) });
  tile.style.setProperty("--fill", `${Math.min(100, percent(sum))}%`);
  tile.classList.toggle("lacking", sum.allocatable === 0);
  tile.ariaCurrent = isPicked ? "true" : null;
  const room = sum.allocatable ? `${percent(sum)}% of ${fill} requested` : `no ${fill}`;
  const facts = [name, room, LABELS[health], rotation && LABELS[rotation], fit && VERDICT_LABELS[fit.verdict]];
  tile.title = facts.filter(Boolean).join(", ");
  tile.ariaLabel = tile.title;
}

/** @param {string} name */
export function erase(name) {
  tiles.get(name)?.remove();
  tiles.delete(name);
}

/**
 * Gives `parent` these children in this order. It moves only misplaced ones, to keep the scroll position.
 * @param {Element} parent
 * @param {Element[]} children
 */
function order(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    // If `next` belongs further back, it is taken out now, so that the children after it need not move.
    if (child === next?.nextElementSibling) {
      next.remove();
      next = child;
    }
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/**
 * @param {ClusterNode} node
 * @param {string} label
 */
export const groupOf = ({ labels }, label) => (Object.hasOwn(labels, label) ? (labels[label] ?? null) : null);

/**
 * The share of a resource that is requested. It is negative if the node lacks the resource, so that it sorts last.
 * @param {ClusterNode} node
 * @param {string} resource
 */
export function shareOf({ resources }, resource) {
  const account = resources[resource];
  return account?.allocatable ? account.requested / account.allocatable : -1;
}

function createGroup() {
  const title = element("h2");
  const facts = element("p");
  const grid = element("div", { className: "tiles" });
  return { title, facts, grid, section: element("section", {}, element("header", {}, title, facts), grid) };
}

/**
 * Puts the tiles of these nodes into groups, and sorts them.
 * @param {ClusterNode[]} nodes
 * @param {{group: string, sort: string, fill: string}} settings
 */
export function arrange(nodes, { group: label, sort, fill }) {
  /** @type {(a: ClusterNode, b: ClusterNode) => number} */
  const compare = (a, b) => (sort === "fill" && shareOf(b, fill) - shareOf(a, fill)) || byName(a.name, b.name);
  const members = Map.groupBy(nodes.toSorted(compare), (node) => groupOf(node, label));
  for (const value of groups.keys()) if (!members.has(value)) groups.delete(value);
  const values = [...members.keys()].sort(
    (a, b) => Number(a === null) - Number(b === null) || byName(a ?? "", b ?? ""),
  );
  const sections = values.map((value) => {
    const group = groups.get(value) ?? createGroup();
    groups.set(value, group);
    setText(group.title, value === null ? (label ? `No ${label}` : "All nodes") : value || "(empty)");
    order(group.grid, members.get(value)?.flatMap(({ name }) => tiles.get(name) ?? []) ?? []);
    return group.section;
  });
  order(root, sections);
  root.dataset.size = nodes.length > 1000 ? "tiny" : nodes.length > 120 ? "small" : "large";
}

/**
 * Updates the totals in the heading of each group.
 * @param {ClusterNode[]} nodes
 * @param {{group: string, fill: string}} settings
 */
export function summarize(nodes, { group: label, fill }) {
  for (const [value, members] of Map.groupBy(nodes, (node) => groupOf(node, label))) {
    const sum = total(members, fill);
    const room = sum.allocatable ? `${usage(fill, sum)} ${fill} · ${percent(sum)}%` : `no ${fill}`;
    const text = `${count(members.length, "node")} · ${room}`;
    const facts = groups.get(value)?.facts;
    if (facts && facts.textContent !== text) facts.replaceChildren(text, bar(percent(sum)));
  }
}
