// The two boxes that choose which nodes are shown: by a part of their name, and by a label selector.

import { call, explain, hasStatus } from "./api.js";
import { byId, setNote } from "./dom.js";
import { navigate, onViewChange, view } from "./view.js";

const TYPING_MS = 250;

/**
 * Whether a node of this name passes the name filter.
 * @param {string} name
 */
export const matchesName = (name) => name.includes(view.name.toLowerCase());

/**
 * Asks the inventory whether a selector is valid, so that the page needs no second parser.
 * @param {string} selector
 * @param {AbortSignal} signal
 * @returns {Promise<string>} What is wrong with the selector. It is empty if the selector is not known to be invalid.
 */
const checkSelector = (selector, signal) =>
  call(`summary?${new URLSearchParams({ selector })}`, { signal }).then(
    () => "",
    (error) => (hasStatus(error, 400) ? explain(error) : ""),
  );

/**
 * Applies the text of a box while the user types. Invalid text is not applied, and is reported only once the user
 * presses Enter or leaves the box. Everything that is typed until then makes one entry in the browser's history.
 * @param {"name" | "selector"} setting
 * @param {(text: string, signal: AbortSignal) => Promise<string>} [check] It returns what is wrong with the text.
 * @param {() => void} [onEnter] It is called after Enter has applied the text.
 */
function bindFilter(setting, check, onEnter) {
  const box = byId(setting, HTMLInputElement);
  let edit = Symbol();
  let timer = 0;
  let checking = new AbortController();

  /** @param {string} problem */
  function report(problem) {
    box.ariaInvalid = problem ? "true" : null;
    if (check) setNote(byId(`${setting}-error`), problem);
  }

  function cancel() {
    clearTimeout(timer);
    checking.abort();
    checking = new AbortController();
  }

  /** @param {boolean} isFinished */
  async function apply(isFinished) {
    cancel();
    const { signal } = checking;
    const text = box.value.trim();
    const problem = check && text !== view[setting] ? await check(text, signal) : "";
    if (signal.aborted) return;
    if (!problem) navigate({ [setting]: text }, edit);
    if (!isFinished) return;
    report(problem);
    if (!problem) edit = Symbol();
  }

  box.value = view[setting];
  box.addEventListener("input", () => {
    cancel();
    report("");
    timer = setTimeout(() => apply(false), TYPING_MS);
  });
  box.addEventListener("blur", () => apply(true));
  box.addEventListener("keydown", ({ key }) => {
    if (key === "Enter") apply(true).then(onEnter);
  });
  onViewChange((_, isFromHistory) => {
    if (!isFromHistory) return;
    cancel();
    report("");
    box.value = view[setting];
  });
}

/** @param {() => void} openMatch It is called when the user presses Enter in the name box. */
export function bindFilters(openMatch) {
  bindFilter("name", undefined, openMatch);
  bindFilter("selector", checkSelector);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || (event.target instanceof Element && event.target.matches("input, textarea"))) return;
    event.preventDefault();
    byId("name", HTMLInputElement).select();
    byId("name").focus();
  });
}
