// Draws the map, which has one tile for each node, arranged in groups. A change to a node repaints only its own tile.

import { STATES, bar, byId, count, element, healthOf, percent, rotationOf, setText, total, usage } from "./words.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;
const root = byId("map");
const tiles = new Map();
const sections = new Map();
/** The only tile that the Tab key reaches. The arrow keys move to the others. */
let current = null;

export const tileOf = (name) => tiles.get(name);

export function onPick(pick) {
  root.addEventListener("click", ({ target }) => {
    const tile = target.closest(".node");
    if (tile) pick(tile.value);
  });
}

export function paint(node, { fill, picked, verdicts }) {
  if (!tiles.has(node.name)) {
    const name = element("span", {}, node.name);
    tiles.set(node.name, element("button", { className: "node", value: node.name, tabIndex: -1 }, name));
  }
  const tile = tiles.get(node.name);
  const sum = total([node], fill);
  const verdict = verdicts?.get(node.name)?.verdict ?? (verdicts ? "Unknown" : "");
  const health = healthOf(node);
  const rotation = rotationOf(node);
  Object.assign(tile.dataset, { health, rotation, verdict });
  tile.style.setProperty("--fill", `${Math.min(100, percent(sum))}%`);
  tile.classList.toggle("lacking", sum.allocatable === 0);
  tile.ariaCurrent = node.name === picked ? "true" : null;
  const room = sum.allocatable ? `${percent(sum)}% of ${fill} requested` : `no ${fill}`;
  const fit = { Fits: "fits", No: "does not fit", Unknown: "may fit" }[verdict];
  tile.title = tile.ariaLabel = [node.name, room, STATES[health], STATES[rotation], fit].filter(Boolean).join(", ");
}

export function erase(name) {
  tiles.get(name)?.remove();
  tiles.delete(name);
}

/** Gives `parent` these children in this order. It moves only misplaced ones, to keep the focus and the scroll position. */
function order(parent, children) {
  const wanted = new Set(children);
  [...parent.children].filter((child) => !wanted.has(child)).forEach((child) => child.remove());
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

export const groupOf = (node, label) => (label && Object.hasOwn(node.labels, label) ? node.labels[label] : null);

export function arrange(nodes, label) {
  const hadFocus = current?.matches(":focus") || (current && !current.isConnected && document.activeElement === document.body);
  const groups = Map.groupBy([...nodes.values()], (node) => groupOf(node, label));
  [...sections.keys()].filter((value) => !groups.has(value)).forEach((value) => sections.delete(value));
  for (const [value, members] of groups) {
    if (!sections.has(value)) {
      const title = element("h2");
      const facts = element("p");
      const grid = element("div", { className: "tiles" });
      sections.set(value, { title, facts, grid, section: element("section", {}, element("header", {}, title, facts), grid) });
    }
    const group = sections.get(value);
    group.names = members.map(({ name }) => name).sort(byName);
    setText(group.title, value === null ? (label ? `No ${label}` : "All nodes") : value || "(empty)");
    order(group.grid, group.names.map(tileOf));
  }
  const values = [...groups.keys()].sort((a, b) => (a === null) - (b === null) || byName(a, b));
  order(root, values.map((value) => sections.get(value).section));
  root.dataset.size = nodes.size > 1000 ? "tiny" : nodes.size > 120 ? "small" : "large";
  makeCurrent(current?.isConnected ? current : root.querySelector(".node"));
  if (hadFocus) current?.focus({ preventScroll: true });
}

export function summarize(nodes, fill) {
  for (const { names, facts } of sections.values()) {
    const sum = total(names.map((name) => nodes.get(name)), fill);
    const text = `${count(names.length, "node")} · ${sum.allocatable ? `${usage(fill, sum)} ${fill}` : `no ${fill}`}`;
    if (facts.textContent !== text) facts.replaceChildren(text, bar(sum));
  }
}

function makeCurrent(tile) {
  if (current) current.tabIndex = -1;
  current = tile;
  if (current) current.tabIndex = 0;
}

/** Finds the tile nearest to `all[from]` in the row above (`step` is -1) or in the row below (`step` is 1). */
function across(all, from, step) {
  const origin = all[from].getBoundingClientRect();
  let best = null;
  for (let place = from + step; all[place]; place += step) {
    const { top, left } = all[place].getBoundingClientRect();
    if (!best && top === origin.top) continue;
    if (best && top !== best.top) break;
    const distance = Math.abs(left - origin.left);
    if (!best || distance < best.distance) best = { tile: all[place], top, distance };
  }
  return best?.tile;
}

root.addEventListener("focusin", ({ target }) => makeCurrent(target.closest(".node") ?? current));

root.addEventListener("keydown", (event) => {
  const all = [...root.querySelectorAll(".node")];
  const from = all.indexOf(event.target);
  const move = {
    ArrowLeft: () => all[from - 1],
    ArrowRight: () => all[from + 1],
    ArrowUp: () => across(all, from, -1),
    ArrowDown: () => across(all, from, 1),
    Home: () => all[0],
    End: () => all.at(-1),
  }[event.key];
  if (!move || from < 0 || event.altKey || event.metaKey) return;
  event.preventDefault();
  move()?.focus();
});
