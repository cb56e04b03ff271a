// The only code that makes elements. Strings become text nodes, never markup.

/** @typedef {Node | string} Content */

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/**
 * @param {keyof HTMLElementTagNameMap} tag
 * @param {string} classes
 * @param {...Content} children
 * @returns {HTMLElement}
 */
export function element(tag, classes, ...children) {
  const made = document.createElement(tag);
  if (classes) made.className = classes;
  made.append(...children);
  return made;
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, string | number>} attributes
 * @param {string} [text]
 * @returns {SVGElement}
 */
export function shape(tag, attributes, text = "") {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, String(value));
  made.append(text);
  return made;
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {{title: string, cell: (row: Row) => Content, isNumber?: boolean}[]} columns
 * @param {string} whenEmpty
 * @returns {HTMLElement}
 */
export function table(rows, columns, whenEmpty) {
  if (rows.length === 0) return element("p", "empty", whenEmpty);
  const classes = columns.map((column) => (column.isNumber ? "number" : ""));
  const head = columns.map((column, i) => element("th", classes[i], column.title));
  const body = rows.map((row) =>
    element("tr", "", ...columns.map((column, i) => element("td", classes[i], column.cell(row)))),
  );
  return element("table", "", element("tr", "", ...head), ...body);
}

/**
 * @param {number} fraction From 0 to 1.
 * @param {"allowed" | "refused"} tone
 * @returns {HTMLElement}
 */
export function bar(fraction, tone) {
  const filled = element("span", "");
  filled.style.width = `${100 * fraction}%`;
  return element("span", `bar ${tone}`, filled);
}

/**
 * Replaces what an element shows, unless that would take the focus or a selection from the reader.
 * @param {string} id
 * @param {...Content} children
 */
export function show(id, ...children) {
  const place = byId(id);
  const selection = getSelection();
  const isSelected = selection?.isCollapsed === false && place.contains(selection.anchorNode);
  if (!isSelected && !place.querySelector(":focus-visible, :active")) {
    place.replaceChildren(...children);
  }
}
