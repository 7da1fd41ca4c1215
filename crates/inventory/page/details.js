// The panel of the node that the view names. It opens, closes and refreshes the panel, and moves the focus with it.

/** @import {ClusterNode, NodeFit} from "./types.js" */

import { call, explain, hasStatus } from "./api.js";
import { byId, setContent, setNote, setText } from "./dom.js";
import { tileOf } from "./map.js";
import { focusTile } from "./map-focus.js";
import { describeNode } from "./node-facts.js";
import { repeatWhileVisible } from "./repeat.js";
import { navigate, onViewChange, view } from "./view.js";
import { sentence, timeNow } from "./words.js";

/** The panel polls at this interval, because the watch includes neither pods nor the messages of blockers. */
const REFRESH_MS = 2000;

const panel = byId("details");
const title = byId("details-title");
const note = byId("details-note");

/**
 * @param {(name: string) => {node?: ClusterNode, fit?: NodeFit}} known It returns the node as the watch has it, and its
 *   fit verdict.
 * @returns {{redraw: () => void, refresh: () => void}} `redraw` uses what `known` returns, and `refresh` asks the API.
 */
export function bindDetails(known) {
  /**
   * The latest reply for the open node. It stays on the screen if later calls fail.
   * @type {{node: ClusterNode, at: string} | null}
   */
  let latest = null;
  let sortBy = "";

  /** @param {string} column */
  function onSort(column) {
    sortBy = column;
    redraw();
  }

  function redraw() {
    const { node: watched, fit } = known(view.node);
    const node = latest?.node ?? watched;
    setContent(byId("details-body"), node ? describeNode(node, fit, { fill: view.fill, sortBy, onSort }) : []);
  }

  const refresh = repeatWhileVisible(async (signal) => {
    if (!view.node) return null;
    try {
      latest = { node: await call(`nodes/${encodeURIComponent(view.node)}`, { signal }), at: timeNow() };
      setNote(note, "");
    } catch (error) {
      if (signal.aborted) return null;
      // A user who has lost the right to read pods must not go on seeing them.
      if (hasStatus(error, 401, 403)) latest = null;
      const why = latest && hasStatus(error, 404) ? "The node has been removed." : sentence(explain(error));
      setNote(note, latest ? `This is the node as it was at ${latest.at}. ${why}` : why);
    }
    redraw();
    return REFRESH_MS;
  });

  function open() {
    latest = null;
    panel.hidden = !view.node;
    setText(title, view.node);
    setNote(note, "");
    redraw();
    refresh();
  }

  onViewChange((before) => {
    if (view.node === before.node) return redraw();
    open();
    if (view.node) title.focus();
    else focusTile(tileOf(before.node));
  });
  byId("details-close").addEventListener("click", () => navigate({ node: "" }));
  addEventListener("keydown", ({ key }) => {
    if (key === "Escape") navigate({ node: "" });
  });
  open();
  return { redraw, refresh };
}

/**
 * Opens the panel of this node, and moves the focus there.
 * @param {string} name
 */
export function openNode(name) {
  navigate({ node: name });
  // The panel may have covered the tile, or moved it by narrowing the map.
  tileOf(name)?.scrollIntoView({ block: "nearest" });
  title.focus();
}
