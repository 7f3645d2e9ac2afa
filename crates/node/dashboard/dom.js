// Building the page. Whatever users wrote becomes a text node, and nothing is ever parsed as HTML.

/** @typedef {string | Node | null} Content */
/** @typedef {Record<string, string | number | boolean>} Attributes */

/** What a terminal would act on, and what would reorder a line. */
const INVISIBLE = /(?![\n\t])[\p{Cc}\u202a-\u202e\u2066-\u2069]/gu;

/**
 * @param {string} text
 * @returns {string}
 */
export function visible(text) {
  return text.replace(/\r\n/g, "\n").replace(INVISIBLE, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
}

/**
 * @param {string} id
 * @returns {HTMLElement}
 */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {Element} T
 * @param {T} element
 * @param {string | Attributes} attributes A string is its class. An attribute that is `false` is left out.
 * @param {Content[]} children
 * @returns {T}
 */
function fill(element, attributes, children) {
  const all = typeof attributes === "string" ? { class: attributes || false } : attributes;
  for (const [name, value] of Object.entries(all)) {
    if (value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (child) element.append(typeof child === "string" ? visible(child) : child);
  }
  return element;
}

/**
 * @param {string} tag
 * @param {string | Attributes} attributes
 * @param {...Content} children
 * @returns {HTMLElement}
 */
export function make(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * The same for a part of a picture.
 * @param {string} tag
 * @param {string | Attributes} attributes
 * @param {...Content} children
 * @returns {Element}
 */
export function draw(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Changes only what differs, so that the focus, a selection and a scroll position survive a refresh. What is in an
 * element with `data-slot` is left alone, since that is filled later.
 * @param {Node} parent
 * @param {Node[]} wanted
 * @returns {void}
 */
export function update(parent, wanted) {
  const present = Array.from(parent.childNodes);
  wanted.forEach((next, index) => {
    const old = present[index];
    if (!old) {
      parent.appendChild(next);
    } else if (old instanceof Element && next instanceof Element && isAlike(old, next)) {
      updateElement(old, next);
    } else if (!old.isEqualNode(next)) {
      parent.replaceChild(next, old);
    }
  });
  present.slice(wanted.length).forEach((surplus) => surplus.remove());
}

/**
 * @param {Element} old
 * @param {Element} next
 * @returns {boolean}
 */
function isAlike(old, next) {
  return old.tagName === next.tagName && old.getAttribute("data-slot") === next.getAttribute("data-slot");
}

/**
 * @param {Element} old
 * @param {Element} next
 * @returns {void}
 */
function updateElement(old, next) {
  if (old.hasAttribute("data-slot")) return;
  const value = next instanceof HTMLInputElement || next instanceof HTMLSelectElement ? next.value : null;

  if (!old.isEqualNode(next)) {
    for (const name of old.getAttributeNames()) {
      if (!next.hasAttribute(name)) old.removeAttribute(name);
    }
    for (const { name, value } of Array.from(next.attributes)) old.setAttribute(name, value);
  }
  update(old, Array.from(next.childNodes));

  const isBeingTypedIn = old instanceof HTMLInputElement && old === document.activeElement;
  if (value !== null && !isBeingTypedIn) /** @type {HTMLInputElement} */ (old).value = value;
}

/**
 * @param {string} id
 * @param {string} text
 * @returns {void}
 */
export function setText(id, text) {
  update(byId(id), text ? [document.createTextNode(visible(text))] : []);
}
