// Moves the keyboard focus between the map's tiles.

import { byId } from "./dom.js";

const root = byId("map");
/**
 * The only tile that the Tab key reaches. The arrow keys move to the others.
 * @type {HTMLElement | null}
 */
let current = null;

/** @param {HTMLElement | null} tile */
function makeCurrent(tile) {
  if (tile === current) return;
  if (current) current.tabIndex = -1;
  current = tile;
  if (current) current.tabIndex = 0;
}

/**
 * Focuses `tile`. If it is not on the map, another tile gets the focus, or else the name filter.
 * @param {HTMLElement | undefined} tile
 */
export function focusTile(tile) {
  ([tile, current].find((candidate) => candidate?.isConnected) ?? byId("name")).focus();
}

/**
 * Runs `change`, which may move or remove tiles. If a tile had the focus before, a tile has it afterwards.
 * @param {() => void} change
 */
export function keepingFocus(change) {
  const hadFocus = root.contains(document.activeElement);
  change();
  if (!current?.isConnected) makeCurrent(root.querySelector("button"));
  if (hadFocus) (current ?? byId("name")).focus({ preventScroll: true });
}

/**
 * Finds the tile that is nearest to `origin` in the next row.
 * @param {HTMLElement} origin
 * @param {HTMLElement[]} others The tiles on one side of `origin`, starting with its neighbour.
 */
function inNextRow(origin, others) {
  const from = origin.getBoundingClientRect();
  let best;
  for (const tile of others) {
    const { top, left } = tile.getBoundingClientRect();
    if (!best && top === from.top) continue;
    if (best && top !== best.top) break;
    const distance = Math.abs(left - from.left);
    if (!best || distance < best.distance) best = { tile, top, distance };
  }
  return best?.tile;
}

root.addEventListener("focusin", ({ target }) => {
  if (target instanceof HTMLButtonElement) makeCurrent(target);
});

root.addEventListener("keydown", (event) => {
  const tile = event.target;
  if (!(tile instanceof HTMLButtonElement) || event.altKey || event.metaKey) return;
  const all = [...root.querySelectorAll("button")];
  const place = all.indexOf(tile);
  const move = {
    ArrowLeft: () => all[place - 1],
    ArrowRight: () => all[place + 1],
    ArrowUp: () => inNextRow(tile, all.slice(0, place).reverse()),
    ArrowDown: () => inNextRow(tile, all.slice(place + 1)),
    Home: () => all[0],
    End: () => all.at(-1),
  }[event.key];
  if (!move) return;
  event.preventDefault();
  move()?.focus();
});
