// Shows a card for each DisruptionPolicy, with its state and the progress of its rotation.

/** @import {Policy} from "./types.js" */

import { serverTime } from "./api.js";
import { bar, byId, element, setContent } from "./dom.js";
import { pollListing } from "./listing.js";
import { clockTime, count, duration, spaced } from "./words.js";

/** @param {string | undefined} endsAt */
function describeEnd(endsAt) {
  if (!endsAt) return "no estimate of the end";
  const left = Date.parse(endsAt) - serverTime();
  return left > 0 ? `ends about ${clockTime(endsAt)}, in ${duration(left)}` : `was due to end at ${clockTime(endsAt)}`;
}

/** @param {NonNullable<Policy["progress"]>} progress */
function describeProgress({ startedAt, done, total, endsAt }) {
  const figure = element("b", {}, `${done.toLocaleString("en")} of ${total.toLocaleString("en")} done`);
  const times = ` since ${clockTime(startedAt)} · ${describeEnd(endsAt)}`;
  return element("p", {}, figure, times, bar(total > 0 ? Math.floor((100 * done) / total) : 0));
}

/** @param {Policy} policy */
function describeCounts({ nodes, due, inFlight, waiting, stuck }) {
  const counts = Object.entries({ due, "in flight": inFlight, waiting, stuck }).filter(([, number]) => number > 0);
  const parts = counts.flatMap(([label, number]) => [
    " · ",
    element("span", { className: label === "stuck" ? "error" : "" }, `${number.toLocaleString("en")} ${label}`),
  ]);
  return element("p", { className: "quiet" }, count(nodes, "node"), parts);
}

/** @param {Policy} policy */
function card(policy) {
  const { name, state, message, nextWindow, progress } = policy;
  const chip = element("span", { className: "chip" }, spaced(state));
  chip.dataset.state = state;
  return element(
    "li",
    { className: "policy" },
    element("header", {}, element("h2", {}, name), chip, describeCounts(policy)),
    progress && describeProgress(progress),
    message && element("p", { className: "why" }, message),
    state === "OutsideWindow" && nextWindow && element("p", {}, `Next window: ${clockTime(nextWindow)}`),
  );
}

export const refreshPolicies = pollListing({
  path: "policies",
  title: "Policies",
  section: byId("policies"),
  note: byId("policies-note"),
  ifEmpty: "The cluster has no DisruptionPolicy.",
  show: (/** @type {Policy[]} */ policies) => setContent(byId("policy-cards"), policies.map(card)),
});
