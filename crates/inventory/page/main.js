// The page's entry point. It holds the watched nodes, connects the other modules, and draws at most once a frame.

/** @import {ClusterNode} from "./types.js" */

import { followNodes, isLive } from "./connection.js";
import { bindControls, updateControls } from "./controls.js";
import { bindDetails, openNode } from "./details.js";
import { byId, setNote } from "./dom.js";
import { bindFilters, matchesName } from "./filters.js";
import { bindFit, fitOf, noteNodeChange } from "./fit.js";
import { refreshHistory } from "./history.js";
import { arrange, erase, groupOf, onPick, paint, shareOf, summarize } from "./map.js";
import { keepingFocus } from "./map-focus.js";
import { refreshPolicies } from "./policies.js";
import { showLegend, showTotals } from "./totals.js";
import { onViewChange, view } from "./view.js";

/** Booting nodes are repainted at this interval, because no event says that their time to boot has run out. */
const BOOT_CHECK_MS = 2000;

/**
 * The nodes that match the selector, by name.
 * @type {Map<string, ClusterNode>}
 */
let nodes = new Map();
/**
 * The work for the next frame: the names of the nodes to repaint, and whether to group and sort the nodes again.
 * @type {{names: Set<string>, rearrange: boolean} | null}
 */
let pending = null;

const shownNodes = () => [...nodes.values()].filter(({ name }) => matchesName(name));

/** @param {Iterable<string>} names */
function draw(names, { rearrange = false } = {}) {
  if (!pending) requestAnimationFrame(frame);
  pending ??= { names: new Set(), rearrange: false };
  pending.rearrange ||= rearrange;
  for (const name of names) pending.names.add(name);
}

function frame() {
  if (!pending) return;
  const { names, rearrange } = pending;
  pending = null;
  const shown = shownNodes();
  keepingFocus(() => {
    for (const name of names) {
      const node = nodes.get(name);
      if (node && matchesName(name)) paint(node, { fill: view.fill, isPicked: name === view.node, fit: fitOf(name) });
      else erase(name);
    }
    if (rearrange) arrange(shown, view);
  });
  if (rearrange) updateControls(nodes.values());
  if (names.has(view.node)) details.redraw();
  summarize(shown, view);
  showTotals(shown, view.fill);
  showLegend(shown);
  setNote(byId("empty"), shown.length === 0 && isLive() ? whyEmpty() : "");
}

function whyEmpty() {
  if (nodes.size > 0) return `No node${view.selector ? " with these labels" : ""} has "${view.name}" in its name.`;
  return view.selector
    ? "No node has these labels. To find a node by its name, use Name."
    : "The cluster has no nodes.";
}

/**
 * Everything about a node that decides where its tile is, or what the lists above the map offer.
 * @param {ClusterNode} node
 */
function layoutOf(node) {
  const rank = view.sort === "fill" && shareOf(node, view.fill);
  return [groupOf(node, view.group), rank, Object.keys(node.labels), Object.keys(node.resources)].join();
}

function refreshRotations() {
  refreshPolicies();
  refreshHistory();
}

const details = bindDetails((name) => ({ node: nodes.get(name), fit: fitOf(name) }));

const connect = followNodes({
  snapshot({ items }) {
    const before = nodes;
    nodes = new Map(items.map((node) => [node.name, node]));
    const names = new Set([...before.keys(), ...nodes.keys()]);
    const changed = [...names].filter((name) => JSON.stringify(before.get(name)) !== JSON.stringify(nodes.get(name)));
    changed.forEach(noteNodeChange);
    draw(changed, { rearrange: true });
  },
  update(node) {
    const before = nodes.get(node.name);
    nodes.set(node.name, node);
    noteNodeChange(node.name);
    draw([node.name], { rearrange: !before || layoutOf(before) !== layoutOf(node) });
  },
  remove({ name }) {
    nodes.delete(name);
    noteNodeChange(name);
    draw([name], { rearrange: true });
  },
  signIn() {
    details.refresh();
    refreshRotations();
  },
});

onViewChange((before) => {
  if (view.selector !== before.selector) connect();
  const layoutSettings = /** @type {const} */ (["name", "group", "fill", "sort"]);
  const rearrange = layoutSettings.some((setting) => view[setting] !== before[setting]);
  draw(rearrange ? nodes.keys() : [before.node, view.node], { rearrange });
});
onPick(openNode);
bindControls();
bindFilters(() => {
  const shown = shownNodes();
  const match = shown.length === 1 ? shown[0] : nodes.get(view.name);
  if (match && view.name) openNode(match.name);
});
bindFit(() => draw(nodes.keys()));
setInterval(() => {
  const booting = [...nodes.values()].filter(({ transition }) => transition?.until);
  if (booting.length > 0) draw(booting.map(({ name }) => name));
}, BOOT_CHECK_MS);

draw([], { rearrange: true });
connect();
refreshRotations();
