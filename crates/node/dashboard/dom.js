// Building the page. Whatever users wrote becomes a text node, and nothing is ever parsed as HTML.

/** @typedef {string | Node} Content */

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} id
 * @returns {HTMLInputElement}
 */
export function control(id) {
  return /** @type {HTMLInputElement} */ (byId(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...Content} children
 * @returns {HTMLElement}
 */
export function make(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

/**
 * A button that opens a job, or one run of it.
 * @param {string} className
 * @param {Content} label
 * @param {{job: string, scheduled?: string, token?: ?number}} target
 * @returns {HTMLElement}
 */
export function opener(className, label, { job, scheduled, token }) {
  const button = make("button", className, label);
  Object.assign(button.dataset, { job, scheduled: scheduled || "", token: token || "" });
  return button;
}

/**
 * Changes only what differs, so that the focus and a selection survive a refresh.
 * @param {Node} parent
 * @param {Node[]} wanted
 * @returns {void}
 */
export function update(parent, wanted) {
  wanted.forEach((next, index) => {
    const present = parent.childNodes[index];
    if (!present) {
      parent.appendChild(next);
    } else if (present instanceof HTMLElement && next instanceof HTMLElement && present.tagName === next.tagName) {
      Object.assign(present, { className: next.className, title: next.title });
      Object.assign(present.dataset, next.dataset);
      present.style.cssText = next.style.cssText;
      update(present, Array.from(next.childNodes));
    } else if (!present.isEqualNode(next)) {
      parent.replaceChild(next, present);
    }
  });
  Array.from(parent.childNodes).slice(wanted.length).forEach((surplus) => surplus.remove());
}

/**
 * @param {string} id
 * @param {string} text
 * @returns {void}
 */
export function setText(id, text) {
  update(byId(id), text ? [document.createTextNode(text)] : []);
}

/**
 * @param {string} id
 * @param {string[]} heading
 * @param {Content[][]} rows
 * @param {string} note Shown below the rows, unless it is empty.
 * @returns {void}
 */
export function table(id, heading, rows, note) {
  /** @type {(tag: string, cells: Content[]) => HTMLElement} */
  const row = (tag, cells) => make("tr", "", ...cells.map((cell) => make(tag, "", cell)));
  const notes = note ? [make("tr", "quiet", make("td", "", note))] : [];
  const body = make("tbody", "", ...rows.map((cells) => row("td", cells)), ...notes);
  update(byId(id), [make("thead", "", row("th", heading)), body]);
}

/**
 * @param {number} ms
 * @returns {string}
 */
export function span(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 60e3) return `${Math.round(ms / 100) / 10}s`;
  if (ms < 3600e3) return `${Math.floor(ms / 60e3)}m ${Math.floor(ms / 1000) % 60}s`;
  if (ms < 86400e3) return `${Math.floor(ms / 3600e3)}h ${Math.floor(ms / 60e3) % 60}m`;
  return `${Math.floor(ms / 86400e3)}d ${Math.floor(ms / 3600e3) % 24}h`;
}

const TIME = new Intl.DateTimeFormat("sv", { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat("sv", { dateStyle: "short" });

/**
 * In the browser's zone, with the date unless it is today.
 * @param {string | number} time
 * @returns {string}
 */
export function clock(time) {
  const date = new Date(time);
  return DATE.format(date) === DATE.format() ? TIME.format(date) : `${DATE.format(date)} ${TIME.format(date)}`;
}
