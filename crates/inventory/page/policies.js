// Shows a card for each DisruptionPolicy, with its state and the progress of its rotation.

/** @import {Policy} from "./types.js" */

import { serverTime } from "./api.js";
import { bar, byId, element, setContent } from "./dom.js";
import { pollListing } from "./listing.js";
import { clockTime, count, duration, spaced } from "./words.js";

/** @param {Policy} policy */
function describeEnd({ state, progress, inFlight, waiting, stuck }) {
  if (state !== "Running" && state !== "OutsideWindow") return "no end until someone acts";
  if (!progress?.endsAt)
    return stuck > 0 && inFlight + waiting === 0 ? "no end until someone acts" : "end not known yet";
  const left = Date.parse(progress.endsAt) - serverTime();
  const time = clockTime(progress.endsAt);
  if (left <= 0) return `was expected to end at ${time}`;
  return `ends about ${time}, in ${duration(left)}${stuck > 0 ? ", apart from the stuck nodes" : ""}`;
}

/**
 * @param {Policy} policy
 * @param {NonNullable<Policy["progress"]>} progress
 */
function describeProgress(policy, { startedAt, done, total }) {
  const figure = element("b", {}, `${done.toLocaleString("en")} of ${total.toLocaleString("en")} done`);
  const times = ` since ${clockTime(startedAt)} · ${describeEnd(policy)}`;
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
  const { name, state, message, warnings, nextWindow, progress } = policy;
  const chip = element("span", { className: "chip" }, spaced(state));
  chip.dataset.state = state;
  return element(
    "li",
    { className: "policy" },
    element("header", {}, element("h2", {}, name), chip, describeCounts(policy)),
    progress && describeProgress(policy, progress),
    message && element("p", {}, message),
    state === "OutsideWindow" && nextWindow && element("p", {}, `Next window: ${clockTime(nextWindow)}`),
    warnings.map((warning) => element("p", { className: "warning" }, warning)),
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
