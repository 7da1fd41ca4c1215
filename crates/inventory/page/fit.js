// The panel that checks on which nodes the workloads of a pasted manifest fit.

import { call, explain } from "./api.js";
import { byId, count, element } from "./words.js";

/** Calls `show` with each node's verdict for the chosen workload, or with null when the result is cleared. */
export function onVerdicts(show) {
  const form = byId("fit-form");
  const manifest = byId("manifest");
  const answer = byId("fit-answer");
  const toggle = byId("fit-toggle");
  let request = new AbortController();

  function clear(...message) {
    request.abort();
    answer.replaceChildren(...message);
    show(null);
  }

  function workloadChoice(workload, place) {
    const highlight = () => show(new Map(workload.nodes.map((node) => [node.name, node])));
    if (place === 0) highlight();
    const fitting = `${workload.replicasThatFit} of ${count(workload.replicas, "pod")} fit`;
    return element(
      "label",
      { className: "workload" },
      element("input", { type: "radio", name: "workload", checked: place === 0, onchange: highlight }),
      element("strong", {}, `${workload.kind} ${workload.name}: ${fitting}`),
      element("span", {}, workload.shortfall ?? workload.summary),
    );
  }

  function omission({ kind, name, message }) {
    return element("p", { className: "quiet" }, `Not counted: ${`${kind} ${name}`.trim()}: ${message}`);
  }

  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    clear("Checking…");
    request = new AbortController();
    const { signal } = request;
    try {
      const { items, notCounted } = await call("fit", { method: "POST", body: manifest.value, signal });
      const when = element("p", { className: "quiet" }, `This was checked at ${new Date().toLocaleTimeString()}. Open a node to see its reasons.`);
      answer.replaceChildren(...items.map(workloadChoice), ...notCounted.map(omission), when);
    } catch (error) {
      if (!signal.aborted) clear(element("p", { className: "error" }, explain(error)));
    }
  });
  form.addEventListener("reset", () => clear());
  manifest.addEventListener("input", ({ inputType }) => {
    if (inputType === "insertFromPaste") form.requestSubmit();
  });
  toggle.addEventListener("click", () => {
    const opens = byId("fit").hidden;
    byId("fit").hidden = !opens;
    toggle.ariaExpanded = String(opens);
    if (opens) manifest.focus();
    else clear();
  });
}
