// Follows the nodes through the API's watch. It is read with fetch, because EventSource cannot send a token.

/** @import {ClusterNode} from "./types.js" */

import { send } from "./api.js";

/**
 * The handler of each event of the watch.
 * @typedef {object} Handlers
 * @property {(list: {items: ClusterNode[]}) => void} snapshot
 * @property {(node: ClusterNode) => void} update
 * @property {(node: {name: string}) => void} remove
 * @property {(health: {problems: string[]}) => void} stale
 */

/** The connection counts as lost after this long without data. The server sends a keep-alive every 5 s. */
const SILENCE_MS = 15_000;
/**
 * A browser opens at most six connections to one server, for all its tabs and windows together, and each watch holds
 * one. This limit leaves the others for ordinary calls.
 */
const MAX_WATCHES = 3;

/**
 * @param {string} selector
 * @param {AbortSignal} signal
 * @param {Handlers} handlers
 */
async function readEvents(selector, signal, handlers) {
  const silence = new AbortController();
  let timer = setTimeout(() => silence.abort(), SILENCE_MS);
  try {
    const query = new URLSearchParams({ selector });
    const { body } = await send(`watch?${query}`, { signal: AbortSignal.any([signal, silence.signal]) });
    const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
    let unfinished = "";
    let event = "";
    while (reader) {
      const { done, value } = await reader.read();
      if (done || signal.aborted) return;
      clearTimeout(timer);
      timer = setTimeout(() => silence.abort(), SILENCE_MS);
      const lines = value.split("\n");
      lines[0] = unfinished + lines[0];
      unfinished = lines.pop() ?? "";
      for (const line of lines) {
        if (line.startsWith("event: ")) event = line.slice("event: ".length);
        if (line.startsWith("data: ") && Object.hasOwn(handlers, event)) {
          handlers[/** @type {keyof Handlers} */ (event)](JSON.parse(line.slice("data: ".length)));
        }
      }
    }
  } finally {
    clearTimeout(timer);
    silence.abort();
  }
}

/**
 * Watches the nodes until the stream ends, fails or is aborted.
 * @param {string} selector
 * @param {AbortSignal} signal
 * @param {Handlers} handlers
 * @returns {Promise<boolean>} False if no watch was opened, because other windows hold as many as are allowed.
 */
export async function watch(selector, signal, handlers) {
  const read = () => readEvents(selector, signal, handlers).then(() => true);
  // Browsers have locks only on HTTPS and on localhost.
  if (!navigator.locks) return read();
  for (let slot = 0; slot < MAX_WATCHES; slot++) {
    const options = { ifAvailable: true };
    if (await navigator.locks.request(`watch-${slot}`, options, async (lock) => lock !== null && read())) return true;
  }
  return false;
}
