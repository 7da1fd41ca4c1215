// The table of a node's pods.

/** @import {Pod} from "./types.js" */

import { amount } from "./amounts.js";
import { element, row } from "./dom.js";

/**
 * @param {Pod} pod
 * @param {string[]} resources
 */
function podRow({ namespace, name, phase, terminating, requests }, resources) {
  const note = terminating ? "terminating" : phase !== "Running" && phase;
  const prefix = element("span", { className: "quiet" }, `${namespace}/`);
  const cells = resources.map((resource) => (requests[resource] ? amount(resource, requests[resource]) : "–"));
  return row([prefix, name, note && element("em", {}, ` ${note}`)], ...cells);
}

/**
 * Lists pods with their requests. The heading of each column is a button that sorts by it.
 * @param {Pod[]} pods The pods in the order of their namespaces and names.
 * @param {object} options
 * @param {string} options.fill The resource by which the map is filled. It gets a column beside cpu and memory.
 * @param {string} options.sortBy "Pod", or the resource whose largest request comes first. The default is `fill`.
 * @param {(column: string) => void} options.onSort
 */
export function podTable(pods, { fill, sortBy, onSort }) {
  const resources = [...new Set(["cpu", "memory", fill])].filter((resource) => resource !== "pods");
  const columns = ["Pod", ...resources];
  const sorted = [sortBy, fill].find((column) => columns.includes(column)) ?? "cpu";
  const headings = columns.map((column) => {
    const button = element("button", { id: `sort-pods-${column}`, onclick: () => onSort(column) }, column);
    const direction = column === "Pod" ? "ascending" : "descending";
    return element("th", { scope: "col", ariaSort: column === sorted ? direction : null }, button);
  });
  const bySize = pods.toSorted((a, b) => (b.requests[sorted] ?? 0) - (a.requests[sorted] ?? 0));
  const rows = bySize.map((pod) => podRow(pod, resources));
  return element("table", { className: "pods" }, element("tr", {}, headings), rows);
}
