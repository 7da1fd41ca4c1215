// Puts a fit answer into words.

/** @import {FitReply, Workload} from "./types.js" */

import { element } from "./dom.js";
import { count } from "./words.js";

/**
 * Says why only some pods of a workload fit. The API's `shortfall` starts with "0 of 30 nodes fit", which is true only
 * once the other pods are placed, and would contradict the green nodes on the map.
 * @param {Workload} workload
 */
function explainShortfall({ shortfall, replicasThatFit }) {
  if (!shortfall) return "";
  const start = `With ${count(replicasThatFit, "pod")} placed,`;
  const parts = /^0 of \d+ nodes fit(?: and (\d+) may)?(.*)$/s.exec(shortfall);
  if (!parts) return `${start} ${shortfall}.`;
  const [, mayFit, reasons] = parts;
  const verdict = mayFit ? `is known to take another, although ${mayFit} may` : "can take another";
  return `${start} no node ${verdict}${reasons}.`;
}

/**
 * @param {FitReply} reply
 * @param {number} chosen The place of the workload whose verdicts the map shows.
 * @param {(place: number) => void} choose
 */
export function describeAnswer({ items, notCounted }, chosen, choose) {
  const choices = items.map((workload, place) => {
    const { kind, name, replicas, replicasThatFit, summary } = workload;
    const radio = { type: "radio", name: "workload", id: `workload-${place}`, defaultChecked: place === chosen };
    return element(
      "label",
      { className: replicasThatFit < replicas ? "workload short" : "workload" },
      element("input", { ...radio, onchange: () => choose(place) }),
      element("strong", {}, `${kind} ${name}: ${replicasThatFit} of ${count(replicas, "pod")} fit`),
      summary && element("span", {}, `For the first pod, ${summary}.`),
      workload.shortfall && element("span", {}, explainShortfall(workload)),
    );
  });
  const omissions = notCounted.map(({ kind, name, message }) =>
    element("p", { className: "quiet" }, `Not counted: ${`${kind} ${name}`.trim()}: ${message}`),
  );
  return [...choices, ...omissions];
}
