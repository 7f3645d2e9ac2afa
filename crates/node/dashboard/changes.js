// What has changed: the revisions of cron files with their diffs, and what operators have done.

import { addressOf } from "./address.js";
import { get, inWords } from "./api.js";
import { make, update } from "./dom.js";
import { FILES_OFFERED, card, count, heading, jobLink, link, moment, pager, quiet, slot, table, withCode } from "./parts.js";

/** @typedef {import("./api.js").Revision} Revision */
/** @typedef {import("./api.js").Change} Change */

const PAGE_ROWS = 100;

/** Lines of a diff that are shown. */
const DIFF_LINES = 5000;

/** A change of a file is told by its revision, which says more. */
const OF_A_FILE = /^(applied|removed) (?!node |the team )/;

/**
 * @param {Revision} revision
 * @returns {HTMLElement}
 */
function revisionInWords({ file, revision, message, deleted, removed_jobs }) {
  const name = link(addressOf("files", file, { revision }), `${file}, revision ${revision}`);
  const removal = deleted ? " removed the file" : ` removed ${count(removed_jobs, "job")}`;
  return make("span", "wrap", name, deleted || removed_jobs ? make("strong", "warn", removal) : null, message && `: “${message}”`);
}

/**
 * Newest first.
 * @param {Revision[]} revisions
 * @param {Change[]} changes
 * @param {number} limit
 * @returns {HTMLElement}
 */
function changeTable(revisions, changes, limit) {
  const entries = [
    ...revisions.map((revision) => ({ ...revision, words: revisionInWords(revision) })),
    ...changes
      .filter(({ what }) => !OF_A_FILE.test(what))
      .map((change) => ({ ...change, words: make("span", "wrap", change.job && jobLink({ job: change.job }), change.job && ": ", change.what) })),
  ];
  entries.sort((one, other) => Date.parse(other.at) - Date.parse(one.at));
  const rows = entries.slice(0, limit).map(({ at, by, words }) => [moment(at), make("div", "", words, make("div", "quiet wrap", `by ${by}`))]);
  return table("changes", ["When", "What, and by whom"], rows, "No change is on record.");
}

/**
 * Those of the whole cluster, or of one job and its file.
 * @param {{limit: number, job?: import("./api.js").Job}} wanted
 * @returns {Promise<HTMLElement>}
 */
export async function latestChanges({ limit, job }) {
  const [revisions, changes] = await Promise.all([
    job && !hasRevisions(job) ? { data: [] } : get("history", { limit, file: job && job.file }),
    get("changes", { limit: PAGE_ROWS, job: job && job.name }),
  ]);
  return changeTable(revisions.data, changes.data, limit);
}

/**
 * A program's jobs have none, and nor does a job that was made through the API.
 * @param {import("./api.js").Job} job
 * @returns {boolean}
 */
export function hasRevisions({ file }) {
  return !file.startsWith("app:") && !file.includes("#");
}

/**
 * @param {import("./parts.js").Visit} visit
 * @returns {Promise<import("./parts.js").Page>}
 */
export async function changesPage({ query, known }) {
  const [files] = await Promise.all([get("files", { limit: FILES_OFFERED, after: query.after }), known]);
  const rows = files.data.map((/** @type {import("./api.js").CronFile} */ { name, jobs, revision }) => [
    revision ? link(addressOf("files", name), name) : name,
    link(addressOf("jobs", "", { file: name }), count(jobs, "job")),
    revision ? String(revision) : quiet("a program"),
  ]);
  const list = card("Cron files", null, table("", ["File", "Has", "Revision"], rows, "The cluster has no cron file."), pager(query, files.next));
  return {
    title: "Changes",
    content: [heading("Changes"), make("div", "pair wide-left", card("Newest first", null, await latestChanges({ limit: PAGE_ROWS })), list)],
  };
}

/**
 * @param {string} diff
 * @returns {HTMLElement}
 */
function diffLines(diff) {
  /** @type {Record<string, string>} */
  const kinds = { "+": "added", "-": "removed", "@": "quiet" };
  // The first two lines only name the revisions.
  const lines = diff.replace(/\n$/, "").split("\n").slice(2);
  if (!lines.length) return make("p", "empty", "The text is the same as in the revision before.");

  const shown = lines.slice(0, DIFF_LINES).map((line) => make("div", kinds[line[0]] || "", line));
  const rest = lines.length > DIFF_LINES ? quiet(`… and ${count(lines.length - DIFF_LINES, "more line")}, which onecron diff prints`) : null;
  return make("pre", { id: "diff", class: "diff", tabindex: 0 }, ...shown, rest);
}

/**
 * @param {import("./parts.js").Visit} visit
 * @returns {Promise<import("./parts.js").Page>}
 */
export async function filePage({ name, query, known }) {
  const [history, caller] = await Promise.all([get("history", { file: name, limit: 1000 }), known]);
  /** @type {Revision[]} */
  const revisions = history.data;
  const shown = Number(query.revision) || revisions[0].revision;

  /** @returns {Promise<HTMLElement>} */
  async function diff() {
    if (!caller.scopes.includes("apply")) {
      return make("p", "empty", ...withCode("A cron file may hold passwords, so only an API token with the scope `apply` sees its text."));
    }
    try {
      return diffLines((await get(`files/${encodeURIComponent(name)}/diff`, { to: shown })).data);
    } catch (error) {
      return make("p", "empty", ...withCode(inWords(error)));
    }
  }

  const undo = shown > 1 ? make("p", "quiet", ...withCode(`To go back to the text before it: \`onecron rollback ${name} ${shown - 1}\``)) : null;
  const place = `diff-${shown}`;
  return {
    title: name,
    content: [
      heading(name, link(addressOf("jobs", "", { file: name }), "Its jobs »")),
      make(
        "div",
        "pair wide-left",
        card(`What revision ${shown} changed`, null, slot(place), undo),
        card("Revisions", null, changeTable(revisions, [], revisions.length)),
      ),
    ],
    slots: {
      // A revision never changes, so it is fetched once.
      async [place](element) {
        if (!element.querySelector("#diff")) update(element, [await diff()]);
      },
    },
  };
}
