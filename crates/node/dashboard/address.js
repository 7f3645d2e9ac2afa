// All that a page shows is named by what follows the # in its address, so any view can be sent to someone else.
// Alerts link to these addresses too: see src/base/public_url.rs.

import { queryText } from "./api.js";

/** @typedef {{section: string, name: string, query: Record<string, string>}} Address */

/** @returns {Address} */
export function currentAddress() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, ...name] = path.split("/");
  return { section, name: decodeURIComponent(name.join("/")), query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * @param {string} section
 * @param {string} [name]
 * @param {import("./api.js").Query} [query]
 * @returns {string}
 */
export function addressOf(section, name = "", query = {}) {
  return `#/${section}${name && `/${encodeURIComponent(name)}`}${queryText(query)}`;
}

/**
 * A job's page, with one firing or run of it if that is given.
 * @param {{job: string, scheduled?: ?string, token?: ?number}} target
 * @returns {string}
 */
export function addressOfJob({ job, scheduled, token }) {
  return addressOf("jobs", job, { at: scheduled, run: token });
}

/**
 * The present address with some filters changed. A list then starts again from its first page.
 * @param {import("./api.js").Query} changes
 * @returns {string}
 */
export function addressWith(changes) {
  const { section, name, query } = currentAddress();
  return addressOf(section, name, { ...query, after: null, ...changes });
}
