// Amounts, states and elements. Text only ever enters the page as text.

export const byId = (id) => document.getElementById(id);

/** An element with these properties. Children that are strings become text, and false ones are left out. */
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

/** What these nodes have of a resource, and how much of that is requested. */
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

export const STATES = {
  open: "ready",
  cordoned: "cordoned",
  unready: "not ready",
  due: "due",
  blocked: "due, stuck",
  draining: "draining",
};

export const healthOf = (node) => (!node.ready ? "unready" : node.schedulable && !node.terminating ? "open" : "cordoned");

export function rotationOf({ disruption }) {
  if (!disruption) return "";
  if (disruption.phase !== "Active") return "draining";
  if (!disruption.due) return "";
  // A node that only waits has nothing wrong with it.
  return disruption.blockedBy.every(({ state }) => state === "Waiting") ? "due" : "blocked";
}
