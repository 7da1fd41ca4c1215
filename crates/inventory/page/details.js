// The panel that shows the details of one node.

import { call, explain } from "./api.js";
import { STATES, amount, bar, byId, element, healthOf, rotationOf, setText, usage } from "./words.js";

/** The panel polls at this interval, because the watch includes neither pods nor the messages of blockers. */
const REFRESH_MS = 2000;
let timer = null;
let request = new AbortController();

const part = (title, rows) => rows.length > 0 && [element("h3", {}, title), element("table", {}, rows)];
const row = (head, ...cells) =>
  element("tr", {}, element("th", { scope: "row" }, head), cells.map((cell) => element("td", {}, cell)));
const pairs = (map) => Object.entries(map).map(([key, value]) => row(key, value));
const reasons = (list) =>
  list.map(({ code, state, message }) => row(state ? `${code} (${state.toLowerCase()})` : code, message ?? ""));
const chip = (state) => state && element("span", { className: `chip ${state}` }, STATES[state]);

function rotation({ phase, due, waitingFor, blockedBy }) {
  const facts = { Phase: phase, Due: due, "Waiting for": waitingFor };
  return [...pairs(Object.fromEntries(Object.entries(facts).filter(([, value]) => value))), ...reasons(blockedBy)];
}

function pods(list) {
  const heads = ["Pod", "cpu", "memory"].map((head) => element("th", { scope: "col" }, head));
  const rows = list.map(({ namespace, name, phase, terminating, requests }) => {
    const note = terminating ? "terminating" : phase !== "Running" && phase;
    const title = [element("span", { className: "quiet" }, `${namespace}/`), name, note && element("em", {}, ` ${note}`)];
    return row(title, ...["cpu", "memory"].map((resource) => (requests[resource] ? amount(resource, requests[resource]) : "–")));
  });
  return [element("h3", {}, `Pods (${list.length})`), rows.length > 0 && element("table", { className: "pods" }, element("tr", {}, heads), rows)];
}

function describe(node, fit) {
  const used = Object.entries(node.resources).filter(([, account]) => account.allocatable || account.requested);
  return [
    element("p", {}, chip(healthOf(node)), chip(rotationOf(node)), [node.zone, node.internalAddress].filter(Boolean).join(" · ")),
    fit && part("Fit", [row("Verdict", fit.verdict), ...reasons(fit.reasons)]),
    part("Requested", used.map(([resource, account]) => row(resource, [usage(resource, account), bar(account)]))),
    node.disruption && part("Rotation", rotation(node.disruption)),
    part("Not offered", reasons(node.notOffered)),
    part("Taints", node.taints.map(({ key, value, effect }) => row(value ? `${key}=${value}` : key, effect))),
    part("Attributes", pairs(node.attributes)),
    node.pods && pods(node.pods),
    part("Unreadable pods", (node.unreadablePods ?? []).map((pod) => row(`${pod.namespace}/${pod.name}`, pod.message))),
    part("Labels", pairs(node.labels)),
  ];
}

/** Shows the node `name`, or closes the panel if `name` is empty. `known` returns the watched node and its fit verdict. */
export function showDetails(name, known) {
  clearTimeout(timer);
  request.abort();
  request = new AbortController();
  const { signal } = request;
  const body = byId("details-body");
  byId("details").hidden = !name;
  if (byId("details-title").textContent !== name) body.replaceChildren();
  setText(byId("details-title"), name);
  const refresh = async () => {
    const content = await call(`nodes/${encodeURIComponent(name)}`, { signal }).then(
      (node) => describe(node, known().fit),
      (error) => [element("p", { className: "error" }, explain(error)), known().node && describe(known().node, known().fit)],
    );
    if (signal.aborted) return;
    const fresh = element("div", {}, content.flat(2));
    // Replacing the content would clear the user's text selection, so it is replaced only if it has changed.
    if (!fresh.isEqualNode(body.firstChild)) body.replaceChildren(fresh);
    timer = setTimeout(refresh, REFRESH_MS);
  };
  if (name) refresh();
}
