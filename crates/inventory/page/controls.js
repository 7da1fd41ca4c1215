// The lists that choose how nodes are grouped, filled and sorted.

/** @import {ClusterNode} from "./types.js" */

import { byId } from "./dom.js";
import { navigate, view } from "./view.js";

/** The resources that every node has. */
export const BASIC_RESOURCES = ["cpu", "memory", "pods"];

/**
 * @param {"group" | "fill"} setting
 * @param {string[]} choices
 */
function offer(setting, choices) {
  const select = byId(setting, HTMLSelectElement);
  if ([...select.options].map(({ value }) => value).join() !== choices.join() || !select.length) {
    select.replaceChildren(...choices.map((choice) => new Option(choice || "nothing", choice)));
  }
  select.value = view[setting];
}

/**
 * Offers the labels and the resources that these nodes have, and selects the view's settings.
 * @param {Iterable<ClusterNode>} nodes
 */
export function updateControls(nodes) {
  const labels = new Set(["", view.group]);
  const resources = new Set([...BASIC_RESOURCES, view.fill]);
  for (const node of nodes) {
    for (const label of Object.keys(node.labels)) labels.add(label);
    for (const [name, { allocatable }] of Object.entries(node.resources)) {
      if (allocatable > 0) resources.add(name);
    }
  }
  offer("group", [...labels].sort());
  offer("fill", [...resources]);
  byId("sort", HTMLSelectElement).value = view.sort;
}

export function bindControls() {
  const form = byId("view");
  form.addEventListener("submit", (event) => event.preventDefault());
  for (const setting of ["group", "fill", "sort"]) {
    const select = byId(setting, HTMLSelectElement);
    select.addEventListener("change", () => navigate({ [setting]: select.value }));
  }
  // On a phone the controls are collapsed. They start expanded if a selector hides nodes, so that the user sees why.
  const toggle = byId("view-toggle");
  toggle.ariaExpanded = String(view.selector !== "");
  toggle.addEventListener("click", () => {
    toggle.ariaExpanded = String(toggle.ariaExpanded !== "true");
  });
}
