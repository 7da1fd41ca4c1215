// Shows the most recent NodeDisruptions, newest first.

/** @import {Attempt} from "./types.js" */

import { byId, element, setContent } from "./dom.js";
import { pollListing } from "./listing.js";
import { clockTime, count, duration, spaced } from "./words.js";

/** @param {Attempt} attempt */
function entry(attempt) {
  const { node, policy, reason, message, startedAt, outcome, outcomeMessage, endedAt, replacement, pods } = attempt;
  const chip = element("span", { className: "chip" }, spaced(outcome));
  chip.dataset.state = outcome;
  const facts = [
    `policy ${policy}`,
    attempt.requestedBy && `requested by ${attempt.requestedBy}`,
    endedAt && `took ${duration(Date.parse(endedAt) - Date.parse(startedAt))}`,
    pods > 0 && count(pods, "pod"),
    replacement && `replaced by ${replacement}`,
  ];
  return element(
    "li",
    {},
    element("time", { dateTime: startedAt, title: startedAt }, clockTime(startedAt)),
    element("b", {}, node),
    chip,
    element(
      "div",
      {},
      element("p", {}, facts.filter(Boolean).join(" · ")),
      element("p", { className: "quiet" }, message ? `${reason}: ${message}` : reason),
      outcome !== "Completed" && outcomeMessage && element("p", {}, outcomeMessage),
    ),
  );
}

export const refreshHistory = pollListing({
  path: "history",
  title: "Recent disruptions",
  section: byId("history"),
  note: byId("history-note"),
  ifEmpty: "No disruption has been recorded.",
  show: (/** @type {Attempt[]} */ attempts) => setContent(byId("attempts"), attempts.map(entry)),
});
