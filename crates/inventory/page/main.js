// The page's entry point. It holds the watched nodes, keeps the view settings in the URL, and draws at most once a frame.

import { ApiError, useToken, watch } from "./api.js";
import { showDetails } from "./details.js";
import { onVerdicts } from "./fit.js";
import { arrange, erase, groupOf, onPick, paint, summarize, tileOf } from "./map.js";
import { HEALTH_STATES, STATES, bar, byId, element, healthOf, percent, rotationOf, setText, total, usage } from "./words.js";

const DEFAULTS = { selector: "", group: "topology.kubernetes.io/zone", fill: "cpu", node: "" };
const BASICS = ["cpu", "memory", "pods"];
const TYPING_MS = 400;

let nodes = new Map();
let view = {};
let verdicts = null;
let watching = new AbortController();
/** The work for the next frame: the names of the nodes to repaint, and whether to group the nodes again. */
let pending = null;

function draw(names, { rearrange = false } = {}) {
  if (!pending) requestAnimationFrame(frame);
  pending ??= { names: new Set(), rearrange: false };
  pending.rearrange ||= rearrange;
  for (const name of names) pending.names.add(name);
}

function frame() {
  const { names, rearrange } = pending;
  pending = null;
  for (const name of names) {
    if (nodes.has(name)) paint(nodes.get(name), { fill: view.fill, picked: view.node, verdicts });
    else erase(name);
  }
  const all = [...nodes.values()];
  if (rearrange) {
    arrange(nodes, view.group);
    updateSelects(all);
  }
  summarize(nodes, view.fill);
  showTotals(all);
  byId("empty").hidden = nodes.size > 0 || byId("connection").dataset.state !== "live";
  setText(byId("empty"), view.selector ? "No node matches this filter." : "The cluster has no nodes.");
}

function updateSelects(all) {
  const labels = new Set([view.group]);
  const resources = new Set([...BASICS, view.fill]);
  for (const node of all) {
    Object.keys(node.labels).forEach((label) => labels.add(label));
    for (const [name, { allocatable }] of Object.entries(node.resources)) {
      if (allocatable > 0) resources.add(name);
    }
  }
  for (const [id, choices] of [["group", [...labels.add("")].sort()], ["fill", [...resources]]]) {
    const select = byId(id);
    if ([...select.options].map(({ value }) => value).join() !== choices.join() || !select.length) {
      select.replaceChildren(...choices.map((choice) => new Option(choice || "nothing", choice)));
    }
    select.value = view[id];
  }
}

function showTotals(all) {
  const card = (title, figure, ...rest) =>
    element("div", {}, element("dt", {}, title), element("dd", {}, element("b", {}, figure), ...rest));
  const offered = all.filter((node) => node.notOffered.length === 0).length;
  const cards = [...new Set([...BASICS, view.fill])].map((resource) => {
    const sum = total(all, resource);
    return card(`${resource} requested`, `${percent(sum)}%`, usage(resource, sum), bar(sum));
  });
  byId("totals").replaceChildren(card("nodes", all.length.toLocaleString("en"), `${offered.toLocaleString("en")} on offer`), ...cards);

  const counts = Object.fromEntries(Object.keys(STATES).map((state) => [state, 0]));
  for (const node of all) {
    for (const state of [healthOf(node), rotationOf(node)]) if (state) counts[state] += 1;
  }
  const states = Object.keys(all.some((node) => node.disruption) ? STATES : HEALTH_STATES);
  const entry = (state) => {
    const swatch = element("span", { className: "node" });
    swatch.dataset[state in HEALTH_STATES ? "health" : "rotation"] = state;
    return element("li", {}, swatch, `${counts[state].toLocaleString("en")} ${STATES[state]}`);
  };
  byId("legend").replaceChildren(...states.map(entry));
}

function announce(state, word, notice = "") {
  byId("connection").dataset.state = document.body.dataset.state = state;
  setText(byId("connection"), word);
  setText(byId("notice"), notice);
  byId("notice").hidden = !notice;
}

function replaceNodes(items) {
  draw(nodes.keys());
  nodes = new Map(items.map((node) => [node.name, node]));
  draw(nodes.keys(), { rearrange: true });
}

function connect() {
  watching.abort();
  watching = new AbortController();
  let lostAt = null;
  watch(view.selector, watching.signal, {
    snapshot({ items }) {
      lostAt = null;
      byId("login").hidden = true;
      byId("selector").ariaInvalid = null;
      announce("live", "Live");
      replaceNodes(items);
    },
    update(node) {
      const before = nodes.get(node.name);
      const shape = (node) => [groupOf(node, view.group), Object.keys(node.labels), Object.keys(node.resources)].join();
      nodes.set(node.name, node);
      draw([node.name], { rearrange: !before || shape(before) !== shape(node) });
    },
    remove({ name }) {
      nodes.delete(name);
      draw([name], { rearrange: true });
    },
    stale({ problems }) {
      if (problems.length === 0) announce("live", "Live");
      else announce("stale", "Stale", `The inventory's view of the cluster is stale, so this page may be out of date. ${problems[0]}`);
    },
    lost(error) {
      lostAt ??= new Date().toLocaleTimeString();
      if (error?.status === 400) {
        byId("selector").ariaInvalid = "true";
        announce("lost", "Paused", error.message);
      } else if ([401, 403].includes(error?.status)) {
        byId("login").hidden = false;
        byId("token").focus();
        replaceNodes([]);
        announce("lost", "Signed out", `The request was refused: ${error.message}.`);
      } else {
        const why = error instanceof ApiError ? ` ${error.message}` : "";
        announce("lost", "Reconnecting", `The page has had no connection to the inventory since ${lostAt}, and shows the last data it got.${why}`);
      }
    },
  });
}

function openDetails() {
  showDetails(view.node, () => ({ node: nodes.get(view.node), fit: verdicts?.get(view.node) }));
}

/** Updates the page to match the URL, which is the only place where the view settings are stored. */
function applyUrl() {
  const query = new URLSearchParams(location.search);
  const before = view;
  view = Object.fromEntries(Object.entries(DEFAULTS).map(([key, value]) => [key, query.get(key) ?? value]));
  if (byId("selector").value.trim() !== view.selector) byId("selector").value = view.selector;
  if (view.selector !== before.selector) connect();
  if (view.node !== before.node) openDetails();
  const isSame = view.fill === before.fill && view.group === before.group;
  draw(isSame ? [before.node, view.node] : nodes.keys(), { rearrange: !isSame });
}

function navigate(changes) {
  const query = new URLSearchParams(Object.entries({ ...view, ...changes }).filter(([key, value]) => value !== DEFAULTS[key]));
  if (Object.entries(changes).every(([key, value]) => view[key] === value)) return;
  history.pushState(null, "", query.size ? `?${query}` : location.pathname);
  applyUrl();
}

function closeDetails() {
  tileOf(view.node)?.focus();
  navigate({ node: "" });
}

let typing = null;
byId("selector").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => navigate({ selector: target.value.trim() }), TYPING_MS);
});
byId("view").addEventListener("submit", (event) => event.preventDefault());
for (const id of ["group", "fill"]) byId(id).addEventListener("change", ({ target }) => navigate({ [id]: target.value }));
byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(byId("token").value);
  event.target.reset();
  connect();
});
byId("details-close").addEventListener("click", closeDetails);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && view.node) closeDetails();
  if (event.key === "/" && !event.target.matches("input, textarea")) {
    event.preventDefault();
    byId("selector").focus();
  }
});
addEventListener("popstate", applyUrl);
onPick((node) => {
  navigate({ node });
  byId("details-title").focus();
});
onVerdicts((latest) => {
  verdicts = latest;
  draw(nodes.keys());
  openDetails();
});
applyUrl();
