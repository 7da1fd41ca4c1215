// Keeps the page connected to the inventory, shows the state of that connection, and asks for a token if one is needed.

/** @import {ClusterNode} from "./types.js" */
/** @import {Handlers} from "./watch.js" */

import { ApiError, call, explain, hasStatus, useToken } from "./api.js";
import { byId, setNote, setText } from "./dom.js";
import { repeatWhileVisible } from "./repeat.js";
import { view } from "./view.js";
import { watch } from "./watch.js";
import { timeNow } from "./words.js";

const RETRY_MS = 2000;
const POLL_MS = 5000;
const STALE_NOTICE = "The inventory's view of the cluster is stale, so this page may be out of date.";

const status = byId("connection");
const login = byId("login", HTMLFormElement);
const token = byId("token", HTMLInputElement);
/** The time at which the connection was lost. It is empty while the page is connected. */
let lostAt = "";

/** Whether the nodes that the page has are current. */
export const isLive = () => status.dataset.state === "live";

/**
 * @param {"waiting" | "live" | "stale" | "lost"} state
 * @param {string} word
 */
function announce(state, word, notice = "") {
  if (state === "live") {
    lostAt = "";
    login.hidden = true;
  }
  status.dataset.state = state;
  document.body.dataset.state = state;
  setText(status, word);
  setNote(byId("notice"), notice);
}

/** @param {{problems: string[]}} health */
function showStaleness({ problems }) {
  if (problems.length === 0) announce("live", "Live");
  else announce("stale", "Stale", `${STALE_NOTICE} ${problems[0]}`);
}

/**
 * Lists the nodes once, for a window that may not open a watch.
 * @param {AbortSignal} signal
 */
async function listNodes(signal) {
  let isStale = false;
  const onStale = () => {
    isStale = true;
  };
  /** @type {{items: ClusterNode[]}} */
  const list = await call(`nodes?${new URLSearchParams({ selector: view.selector })}`, { signal, onStale });
  if (isStale) announce("stale", "Stale", STALE_NOTICE);
  else announce("live", `Every ${POLL_MS / 1000} s`);
  return list;
}

/**
 * Says why the nodes cannot be read.
 * @param {unknown} error
 * @returns {number | null} The time until the next attempt, or null if the user must correct the filter or the token.
 */
function showFailure(error) {
  if (hasStatus(error, 400)) {
    announce("lost", "Paused", explain(error));
    return null;
  }
  if (hasStatus(error, 401, 403)) {
    login.hidden = false;
    token.focus();
    announce("lost", "Signed out", `The request was refused: ${explain(error)}.`);
    return null;
  }
  lostAt ||= timeNow();
  const why = error instanceof ApiError ? ` ${error.message}` : "";
  const notice = `The page has had no connection to the inventory since ${lostAt}, and shows the last data it got.`;
  announce("lost", "Reconnecting", notice + why);
  return RETRY_MS;
}

/**
 * Follows the nodes that match the view's selector, and reconnects after a failure. A hidden tab holds no connection.
 * @param {Omit<Handlers, "stale"> & {signIn: () => void}} handlers
 * @returns {() => void} A function that connects, and that must be called again when the selector changes.
 */
export function followNodes({ snapshot, update, remove, signIn }) {
  /** @type {Handlers} */
  const handlers = {
    snapshot(list) {
      announce("live", "Live");
      snapshot(list);
    },
    update,
    remove,
    stale: showStaleness,
  };

  const connect = repeatWhileVisible(async (signal) => {
    try {
      if (await watch(view.selector, signal, handlers)) return signal.aborted ? null : showFailure(null);
      snapshot(await listNodes(signal));
      return POLL_MS;
    } catch (error) {
      if (signal.aborted) return null;
      if (hasStatus(error, 401, 403)) snapshot({ items: [] });
      return showFailure(error);
    }
  });

  document.addEventListener("visibilitychange", () => {
    if (isLive()) announce("waiting", document.hidden ? "Paused" : "Connecting");
  });
  login.addEventListener("submit", (event) => {
    event.preventDefault();
    useToken(token.value);
    login.reset();
    connect();
    signIn();
  });
  return connect;
}
