// Polls a list that the inventory reads from the API server, and says why if the list is missing or incomplete.

/** @import {Listing} from "./types.js" */

import { call, explain, hasStatus } from "./api.js";
import { setNote } from "./dom.js";
import { repeatWhileVisible } from "./repeat.js";
import { sentence } from "./words.js";

const REFRESH_MS = 3000;
/** A missing CRD or permission needs an administrator, so it is checked less often. */
const UNAVAILABLE_MS = 15_000;

/**
 * If a call fails, the items of the latest reply stay on the screen, and the section gets the class `old`.
 * @template Item
 * @param {object} options
 * @param {string} options.path
 * @param {string} options.title What the list holds, as the subject of a sentence in the plural.
 * @param {HTMLElement} options.section
 * @param {HTMLElement} options.note
 * @param {string} options.ifEmpty
 * @param {(items: Item[]) => void} options.show
 * @returns {() => void} A function that starts the polling, or starts it again.
 */
export function pollListing({ path, title, section, note, ifEmpty, show }) {
  return repeatWhileVisible(async (signal) => {
    try {
      /** @type {Listing<Item>} */
      const { items, unreadable, unavailable } = await call(path, { signal });
      const notes = unreadable.map(({ name, message }) => `${name} cannot be read: ${message}.`);
      if (unavailable) notes.push(`${title} are not shown, because ${unavailable.message}.`);
      section.classList.remove("old");
      setNote(note, notes.join(" ") || (items.length === 0 ? ifEmpty : ""));
      show(items);
      return unavailable ? UNAVAILABLE_MS : REFRESH_MS;
    } catch (error) {
      if (signal.aborted) return null;
      const isRefused = hasStatus(error, 401, 403);
      section.classList.toggle("old", !isRefused);
      if (isRefused) show([]);
      const why = explain(error);
      setNote(
        note,
        isRefused ? `${title} are not shown, because ${why}.` : `${title} cannot be updated. ${sentence(why)}`,
      );
      return isRefused ? UNAVAILABLE_MS : REFRESH_MS;
    }
  });
}
