// The panel that checks on which nodes the workloads of a manifest fit, and that keeps its answer current.

/** @import {FitReply, NodeFit} from "./types.js" */

import { call, explain, hasStatus } from "./api.js";
import { byId, element, setContent, setNote } from "./dom.js";
import { numberLines } from "./editor.js";
import { describeAnswer } from "./fit-answer.js";
import { repeatWhileVisible } from "./repeat.js";
import { sentence, timeNow } from "./words.js";

/** The inventory allows 30 s for the upload of a manifest. */
const TIMEOUT_MS = 35_000;
/** An answer is checked again at least this often, because it also depends on objects that the page does not watch. */
const MAX_AGE_MS = 15_000;
const MIN_PAUSE_MS = 2000;
/** The inventory's cache is locked during a check, so the page pauses for this many times as long as a check took. */
const PAUSE_FACTOR = 20;

const form = byId("fit-form", HTMLFormElement);
const manifest = byId("manifest", HTMLTextAreaElement);
const answer = byId("fit-answer");
const age = byId("fit-age");

/** Whether the manifest in the box has been submitted, and is neither edited since nor known to be invalid. */
let isAsked = false;
/** @type {FitReply | null} */
let reply = null;
/** The place in `reply.items` of the workload whose verdicts the map shows. */
let chosen = 0;
/** @type {Map<string, NodeFit>} */
let verdicts = new Map();
/** The nodes that have changed since the latest check began. Their verdicts are not shown. */
let changed = new Set();
let checkedAt = Number.NEGATIVE_INFINITY;
let repaint = () => {};

/**
 * The node's verdict for the chosen workload, if it has a current one.
 * @param {string} name
 */
export const fitOf = (name) => verdicts.get(name);

/**
 * Withdraws the verdict of a node that has changed, and has the answer checked again.
 * @param {string} name
 */
export function noteNodeChange(name) {
  if (!isAsked) return;
  changed.add(name);
  verdicts.delete(name);
}

/** @param {NodeFit[]} nodes */
function showVerdicts(nodes) {
  const hadVerdicts = verdicts.size > 0;
  verdicts = new Map(nodes.filter(({ name }) => !changed.has(name)).map((node) => [node.name, node]));
  if (hadVerdicts || verdicts.size > 0) repaint();
}

function showReply() {
  if (!reply) return;
  if (chosen >= reply.items.length) chosen = 0;
  const choose = (/** @type {number} */ place) => {
    chosen = place;
    showReply();
  };
  setContent(answer, describeAnswer(reply, chosen, choose));
  showVerdicts(answer.classList.contains("old") ? [] : (reply.items[chosen]?.nodes ?? []));
}

/** @param {string} why */
function markAsOld(why) {
  answer.classList.add("old");
  setNote(age, `This answer is old. ${why}`);
  showVerdicts([]);
}

/** @param {HTMLElement} [message] What the panel shows in place of an answer. */
function dropAnswer(message) {
  reply = null;
  answer.classList.remove("old");
  setContent(answer, [message]);
  setNote(age, "");
  showVerdicts([]);
}

/** @param {unknown} error */
function showFailure(error) {
  const why = explain(error);
  // The same manifest would be refused again. Other failures may pass, so the check is repeated.
  if (hasStatus(error, 400, 413)) {
    isAsked = false;
    numberLines(Number(/\bline (\d+)/.exec(why)?.[1] ?? 0));
  }
  if (reply && isAsked && !hasStatus(error, 401, 403)) markAsOld(`It could not be checked again. ${sentence(why)}`);
  else dropAnswer(element("p", { className: "error" }, why));
}

const check = repeatWhileVisible(async (signal) => {
  if (!isAsked) return null;
  const startedAt = performance.now();
  if (changed.size === 0 && startedAt - checkedAt < MAX_AGE_MS) return MIN_PAUSE_MS / 4;
  changed = new Set();
  checkedAt = Number.NEGATIVE_INFINITY;
  try {
    reply = await call("fit", { method: "POST", body: manifest.value, signal, timeoutMs: TIMEOUT_MS });
  } catch (error) {
    if (!signal.aborted) showFailure(error);
    return 2 * MIN_PAUSE_MS;
  }
  checkedAt = performance.now();
  answer.classList.remove("old");
  setNote(age, `Checked at ${timeNow()}. A green node can take the first pod. Open a node to see its reasons.`);
  showReply();
  return Math.min(4 * MAX_AGE_MS, Math.max(MIN_PAUSE_MS, PAUSE_FACTOR * (checkedAt - startedAt)));
});

/**
 * Starts or stops the checks. A check that is in progress is aborted.
 * @param {boolean} asked
 */
function setAsked(asked) {
  isAsked = asked;
  checkedAt = Number.NEGATIVE_INFINITY;
  check();
}

/** @param {() => void} onVerdicts It is called when `fitOf` may have changed for any node. */
export function bindFit(onVerdicts) {
  repaint = onVerdicts;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    dropAnswer(element("p", {}, "Checking…"));
    setAsked(true);
  });
  form.addEventListener("reset", () => {
    manifest.value = "";
    numberLines();
    setAsked(false);
    dropAnswer();
  });
  manifest.addEventListener("input", (event) => {
    numberLines();
    setAsked(false);
    if (reply) markAsOld("The manifest has changed: press Check.");
    else if (!answer.querySelector(".error")) dropAnswer();
    if (event instanceof InputEvent && event.inputType === "insertFromPaste") form.requestSubmit();
  });
  const toggle = byId("fit-toggle");
  toggle.addEventListener("click", () => {
    const opens = Boolean(byId("fit").hidden);
    byId("fit").hidden = !opens;
    toggle.ariaExpanded = String(opens);
    if (opens) manifest.focus();
    setAsked(false);
    dropAnswer();
  });
}
