// The view settings. The URL is the only place where they are stored, so a link and the Back button restore them.

const DEFAULTS = { name: "", selector: "", group: "topology.kubernetes.io/zone", fill: "cpu", sort: "name", node: "" };

/** @typedef {typeof DEFAULTS} View */

/** @type {((before: View, isFromHistory: boolean) => void)[]} */
const listeners = [];
/**
 * The edit that made the newest entry in the browser's history.
 * @type {symbol | undefined}
 */
let latestEdit;

function readUrl() {
  const query = new URLSearchParams(location.search);
  const settings = Object.entries(DEFAULTS).map(([key, value]) => [key, query.get(key) ?? value]);
  return /** @type {View} */ (Object.fromEntries(settings));
}

/** @param {View} settings */
function toQuery(settings) {
  const changed = Object.entries(settings).filter(
    ([key, value]) => value !== DEFAULTS[/** @type {keyof View} */ (key)],
  );
  return new URLSearchParams(changed).toString();
}

/**
 * The current settings. Only `navigate` and the browser's history change them.
 * @type {Readonly<View>}
 */
export let view = readUrl();

/** @param {boolean} isFromHistory */
function applyUrl(isFromHistory) {
  const before = view;
  view = readUrl();
  for (const listener of listeners) listener(before, isFromHistory);
}

/**
 * Calls `listener` after each change, with the previous settings and with whether Back or Forward was the cause.
 * @param {(typeof listeners)[number]} listener
 */
export const onViewChange = (listener) => void listeners.push(listener);

/**
 * Changes settings, and adds an entry to the browser's history.
 * @param {Partial<View>} changes
 * @param {symbol} [edit] Consecutive changes with the same symbol share one entry.
 */
export function navigate(changes, edit) {
  const query = toQuery({ ...view, ...changes });
  if (query === toQuery(view)) return;
  const url = query ? `?${query}` : location.pathname;
  if (edit && edit === latestEdit) history.replaceState(null, "", url);
  else history.pushState(null, "", url);
  latestEdit = edit;
  applyUrl(false);
}

addEventListener("popstate", () => {
  latestEdit = undefined;
  applyUrl(true);
});
