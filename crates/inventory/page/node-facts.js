// Builds the content of a node's panel.

/** @import {Child} from "./dom.js" */
/** @import {ClusterNode, Disruption, NodeFit, Reason} from "./types.js" */

import { percent, usage } from "./amounts.js";
import { bar, element, row } from "./dom.js";
import { podTable } from "./pods.js";
import { healthOf, LABELS, rotationOf } from "./states.js";

/**
 * A heading and a table, or nothing if there are no rows.
 * @param {string} title
 * @param {HTMLTableRowElement[]} rows
 */
const part = (title, rows) => (rows.length > 0 ? [element("h3", {}, title), element("table", {}, rows)] : []);

/** @param {Record<string, string>} map */
const pairs = (map) => Object.entries(map).map(([key, value]) => row(key, value));

/** @param {Reason[]} list */
const reasons = (list) =>
  list.map(({ code, state, message }) => row(state ? `${code} (${state.toLowerCase()})` : code, message));

/** @param {keyof typeof LABELS | ""} state */
const chip = (state) => state && element("span", { className: `chip ${state}` }, LABELS[state]);

/** @param {Disruption} disruption */
function rotation({ policy, phase, due, drift, problem, failure, waitingFor, blockedBy }) {
  const facts = {
    Policy: policy,
    Phase: phase,
    Due: due,
    Drift: drift && `${drift.reason}: ${drift.message}`,
    Problem: problem && `${problem.reason}: ${problem.message}`,
    Failure: failure && `${failure.reason}: ${failure.message}`,
    "Waiting for": waitingFor,
  };
  return [...Object.entries(facts).flatMap(([name, text]) => (text ? row(name, text) : [])), ...reasons(blockedBy)];
}

/** @param {ClusterNode} node */
function requested({ resources }) {
  const used = Object.entries(resources).filter(([, account]) => account.allocatable || account.requested);
  return used.map(([resource, account]) => {
    const share = account.allocatable > 0 && ` · ${percent(account)}%`;
    return row(resource, [usage(resource, account), share, bar(percent(account))]);
  });
}

/**
 * @param {ClusterNode} node
 * @param {NodeFit | undefined} fit
 * @param {Parameters<typeof podTable>[1]} podOptions
 * @returns {Child[]}
 */
export function describeNode(node, fit, podOptions) {
  const { pods, disruption, unreadablePods = [] } = node;
  const place = [node.zone, node.internalAddress].filter(Boolean).join(" · ");
  const taints = node.taints.map(({ key, value, effect }) => row(value ? `${key}=${value}` : key, effect));
  const unreadable = unreadablePods.map(({ namespace, name, message }) => row(`${namespace}/${name}`, message));
  return [
    element("p", {}, chip(healthOf(node)), chip(rotationOf(node)), place),
    ...part("Fit", fit ? [row("Verdict", fit.verdict), ...reasons(fit.reasons)] : []),
    ...part("Rotation", disruption ? rotation(disruption) : []),
    ...part("Requested", requested(node)),
    pods && element("h3", {}, `Pods (${pods.length})`),
    pods && pods.length > 0 && podTable(pods, podOptions),
    ...part("Unreadable pods", unreadable),
    ...part("Not offered", reasons(node.notOffered)),
    ...part("Taints", taints),
    ...part("Attributes", pairs(node.attributes)),
    ...part("Labels", pairs(node.labels)),
  ];
}
