// Helpers that format amounts, name node states and create elements. A string is never parsed as HTML.

export const byId = (id) => document.getElementById(id);

/** Creates an element with these properties. String children become text nodes, and falsy children are left out. */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.flat().filter(Boolean));
  return made;
}

export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

const rounded = (number) => number.toLocaleString("en", { maximumFractionDigits: Math.abs(number) < 100 ? 2 : 0 });

export function amount(resource, value) {
  if (resource === "cpu") return rounded(value / 1000);
  if (!/^(memory$|ephemeral-storage$|hugepages-)/.test(resource)) return rounded(value);
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  const power = Math.max(0, units.findLastIndex((_, power) => Math.abs(value) >= 1024 ** power));
  return `${rounded(value / 1024 ** power)} ${units[power]}`;
}

/** Sums the allocatable and the requested amount of one resource over these nodes. */
export function total(nodes, resource) {
  const sum = { allocatable: 0, requested: 0 };
  for (const { resources } of nodes) {
    sum.allocatable += resources[resource]?.allocatable ?? 0;
    sum.requested += resources[resource]?.requested ?? 0;
  }
  return sum;
}

export const percent = ({ allocatable, requested }) => (allocatable > 0 ? Math.round((100 * requested) / allocatable) : 0);

export const usage = (resource, sum) => `${amount(resource, sum.requested)} of ${amount(resource, sum.allocatable)}`;

export function bar(sum) {
  const made = element("span", { className: "bar" });
  made.style.setProperty("--fill", `${Math.min(100, percent(sum))}%`);
  return made;
}

/** The label of each state that `healthOf` returns. */
export const HEALTH_STATES = {
  open: "ready",
  cordoned: "cordoned",
  unready: "not ready",
};

/** The label of each state that `healthOf` or `rotationOf` returns. */
export const STATES = {
  ...HEALTH_STATES,
  due: "due",
  blocked: "due, stuck",
  draining: "draining",
};

export function healthOf(node) {
  if (!node.ready) return "unready";
  return node.schedulable && !node.terminating ? "open" : "cordoned";
}

export function rotationOf({ disruption }) {
  if (!disruption) return "";
  if (disruption.phase !== "Active") return "draining";
  if (!disruption.due) return "";
  // A blocker in the state Waiting clears by itself, so only the other blockers make a node stuck.
  return disruption.blockedBy.every(({ state }) => state === "Waiting") ? "due" : "blocked";
}
