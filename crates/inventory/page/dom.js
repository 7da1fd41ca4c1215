// Finds, creates and updates elements. A string is never parsed as HTML.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * Finds an element of index.html.
 * @template {HTMLElement} [Wanted=HTMLElement]
 * @param {string} id
 * @param {new () => Wanted} [type]
 * @returns {Wanted}
 */
export function byId(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof (type ?? HTMLElement))) throw new Error(`The page has no suitable element #${id}.`);
  return /** @type {Wanted} */ (found);
}

/**
 * Creates an element with these properties. String children become text nodes, and falsy children are left out.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} [properties]
 * @param {(Child | Child[])[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

/**
 * @param {Element} target
 * @param {string} text
 */
export function setText(target, text) {
  if (target.textContent !== text) target.textContent = text;
}

/**
 * Shows `text` in `target`, and hides `target` if the text is empty.
 * @param {HTMLElement} target
 * @param {string} text
 */
export function setNote(target, text) {
  setText(target, text);
  target.hidden = !text;
}

/**
 * Replaces the content of `parent`, but only if it differs, because replacing it clears the user's text selection. If
 * an element in it has the focus, the new element with the same id gets the focus.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function setContent(parent, children) {
  const fresh = [...element("div", {}, children).childNodes];
  const old = parent.childNodes;
  if (fresh.length === old.length && fresh.every((child, place) => child.isEqualNode(old.item(place)))) return;
  const focused = parent.contains(document.activeElement) && document.activeElement?.id;
  parent.replaceChildren(...fresh);
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

/**
 * Creates a horizontal bar that is filled to this percentage.
 * @param {number} percentage
 */
export function bar(percentage) {
  const made = element("span", { className: "bar" });
  made.style.setProperty("--fill", `${Math.min(100, percentage)}%`);
  return made;
}

/**
 * Creates a table row whose first cell is its heading.
 * @param {Child | Child[]} head
 * @param {(Child | Child[])[]} cells
 */
export function row(head, ...cells) {
  const data = cells.map((cell) => element("td", {}, cell));
  return element("tr", {}, element("th", { scope: "row" }, head), data);
}
