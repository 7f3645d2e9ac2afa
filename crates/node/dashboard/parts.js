// The pieces that all pages are made of.

import { addressOfJob, addressWith } from "./address.js";
import { make } from "./dom.js";
import { clock, fromNow } from "./time.js";

/** @typedef {import("./dom.js").Content} Content */

/**
 * What a page is given. Times can be shown only once `known` has come. With many jobs `status` is slow, so it is
 * asked for after the page is drawn, unless the page itself calls for it.
 * @typedef {import("./address.js").Address & {zone: ?string, known: Promise<import("./api.js").Caller>,
 *   status: () => Promise<import("./api.js").Reply<import("./api.js").Status>>}} Visit
 */

/**
 * Each of `slots` fills the element of that `data-slot` after the rest is on the screen. Each of `actions` is what
 * the button of that `data-action` does.
 * @typedef {{title: string, content: Node[], slots?: Record<string, (slot: HTMLElement) => Promise<void>>,
 *   actions?: Record<string, import("./actions.js").Question>}} Page
 */

/** Each state has a sign as well as a colour. */
const LOOKS = [
  { tone: "good", sign: "✓", words: ["ok", "succeeded", "active", "healthy"] },
  { tone: "bad", sign: "✕", words: ["failing", "failed", "timed-out", "lost", "down", "unfit"] },
  { tone: "bad", sign: "?", words: ["unreachable"] },
  { tone: "warn", sign: "!", words: ["blocked", "overdue", "missed", "killed", "stopping", "draining", "starting"] },
  { tone: "busy", sign: "▸", words: ["running", "held"] },
  { tone: "quiet", sign: "‖", words: ["paused", "drained"] },
];

/**
 * @param {string} word A job's or a node's state, or an outcome.
 * @returns {{tone: string, sign: string}}
 */
export function lookOf(word) {
  return LOOKS.find((look) => look.words.includes(word)) || { tone: "quiet", sign: "–" };
}

/**
 * @param {string} word
 * @param {string} [label]
 * @returns {HTMLElement}
 */
export function badge(word, label = word) {
  const { tone, sign } = lookOf(word);
  return make("span", `badge ${tone}`, make("span", { class: "sign", "aria-hidden": "true" }, sign), label);
}

/**
 * @param {string} href
 * @param {...Content} label
 * @returns {HTMLElement}
 */
export function link(href, ...label) {
  return make("a", { href }, ...label);
}

/**
 * @param {{job: string, scheduled?: ?string, token?: ?number}} target
 * @returns {HTMLElement}
 */
export function jobLink(target) {
  return make("a", { class: "name", href: addressOfJob(target) }, target.job);
}

/**
 * @param {?string} time
 * @returns {Content}
 */
export function moment(time) {
  return time && make("time", { datetime: time, title: `${fromNow(time)}; ${time}` }, clock(time));
}

/**
 * @param {string} text
 * @returns {HTMLElement}
 */
export function quiet(text) {
  return make("span", "quiet", text);
}

/**
 * @param {number} number
 * @param {string} noun
 * @returns {string}
 */
export function count(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * Text in which commands stand between backticks, as in the cluster's messages.
 * @param {string} text
 * @returns {Content[]}
 */
export function withCode(text) {
  return text.split("`").map((piece, index) => (index % 2 ? make("code", "", piece) : piece));
}

/**
 * @param {import("./api.js").Notice[]} notices
 * @returns {HTMLElement}
 */
export function noticeList(notices) {
  const items = notices.map(({ message, hint }) => make("li", "", ...withCode(message), make("div", "quiet", ...withCode(hint))));
  return make("ul", "notices", ...items);
}

/**
 * @param {string} title
 * @param {Content} aside Stands opposite the title.
 * @param {...Content} content
 * @returns {HTMLElement}
 */
export function card(title, aside, ...content) {
  return make("section", "card", make("div", "bar", make("h2", "", title), aside), ...content);
}

/**
 * @param {string} title
 * @param {...Content} beside
 * @returns {HTMLElement}
 */
export function heading(title, ...beside) {
  return make("div", "bar top", make("h1", { tabindex: -1 }, title), ...beside);
}

/**
 * @param {string} name
 * @returns {HTMLElement}
 */
export function slot(name) {
  return make("div", { "data-slot": name }, make("p", "empty", "Loading…"));
}

/**
 * @param {string} className
 * @param {Content[]} columns
 * @param {Content[][]} rows
 * @param {string} whenEmpty
 * @returns {HTMLElement}
 */
export function table(className, columns, rows, whenEmpty) {
  if (!rows.length) return make("p", "empty", whenEmpty);
  const head = make("tr", "", ...columns.map((column) => make("th", { scope: "col" }, column)));
  const body = rows.map((cells) => make("tr", "", ...cells.map((cell) => make("td", "", cell))));
  return make("div", "scroll", make("table", className, make("thead", "", head), make("tbody", "", ...body)));
}

/**
 * @param {Record<string, string>} query
 * @param {string | undefined} next
 * @returns {HTMLElement}
 */
export function pager(query, next) {
  const first = query.after ? link(addressWith({}), "« First page") : null;
  return make("p", "pager", first, next ? link(addressWith({ after: next }), "Next page »") : null);
}

/**
 * A filter whose value is in the page's address.
 * @param {Record<string, string>} query
 * @param {string} name
 * @param {string} label
 * @param {string[][]} choices Each a value and its words. The first stands for no filter.
 * @returns {HTMLElement}
 */
export function choice(query, name, label, choices) {
  const chosen = query[name] || "";
  const all = choices.some(([value]) => value === chosen) ? choices : [...choices, [chosen, chosen]];
  const options = all.map(([value, words]) => make("option", { value, selected: value === chosen }, words));
  return make("select", { "data-filter": name, "aria-label": label }, ...options);
}

/**
 * The filters by text, team and file.
 * @param {Record<string, string>} query
 * @param {import("./api.js").CronFile[]} files
 * @returns {HTMLElement[]}
 */
export function jobFilters(query, files) {
  const teams = Array.from(new Set(files.flatMap(({ team }) => (team ? [team] : []))));
  const offered = files.filter(({ team }) => !query.team || team === query.team);
  const search = { id: "search", type: "search", "data-filter": "text", value: query.text || "", "aria-label": "Find jobs" };
  const byTeam = choice(query, "team", "Team", [["", "All teams"], ...teams.map((team) => [team, team])]);
  return [
    make("input", { ...search, placeholder: "Find by name or command  ( / )" }),
    ...(teams.length || query.team ? [byTeam] : []),
    choice(query, "file", "File", [["", "All files"], ...offered.map(({ name }) => [name, name])]),
  ];
}

/** Files that a filter offers. Others can still be named in the address. */
export const FILES_OFFERED = 1000;
