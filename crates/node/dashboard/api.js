// The node's JSON API. Paths are relative, so the page works under the key of `onecron ui` and behind a proxy.

/**
 * @typedef {{job: string, scheduled: string, through: ?string, node: ?string, token: ?number, attempt: number,
 *   outcome: string, exit_code: ?number, reason: ?string, started: ?string, ended: ?string, trigger: string,
 *   shard: ?number, item: ?string, params: Record<string, string>}} Run
 * @typedef {{date: string, outcome: string, scheduled: string, token: ?number, records: number, troubles: number,
 *   recovered: boolean}} Day
 * @typedef {{name: string, state: string, schedule: string, timezone: string, command: string, file: string,
 *   line: number, user: ?string, team: ?string, paused: boolean, next: ?string, running: number, booked: number,
 *   last_took_ms: ?number, forgotten_until: ?string}} Job
 * @typedef {Job & {days: Day[]}} JobRow
 * @typedef {{job: string, state: string, since: ?string, cause: string, last_line: ?string, command: string,
 *   scheduled: ?string, token: ?number, jobs: number, diff_command: ?string}} Trouble
 * @typedef {{job: string, after: string[], when: string, depth: number, scheduled: ?string, verdict: string,
 *   holds_up: boolean}} Step
 * @typedef {{name: string, default: ?string}} Param
 * @typedef {{key: string, value: string, source: string, line: ?number}} Option
 * @typedef {{job: Job, description: string, options: Option[], next: string[], trouble: ?Trouble,
 *   params: Param[]}} Detail
 * @typedef {{scheduled: ?string, verdict: string, explanation: string[], runs: Run[], chain: Step[]}} Why
 * @typedef {{name: string, role: string, state: string, address: ?string, running: number, max_running: number,
 *   load: ?number, clock_offset_ms: ?number, up: boolean}} Member
 * @typedef {{name: string, kind: string, state: string, holder: ?string, token: ?number, waiting: number,
 *   held_since: ?string}} Lock
 * @typedef {{message: string, hint: string}} Notice
 * @typedef {{healthy: boolean, time: string, timezone: ?string, dry_run: boolean, jobs: number, running: number,
 *   waiting: number, leader: ?string, nodes: Member[], problems: Notice[], notes: Notice[], attention: Trouble[],
 *   states: {state: string, jobs: number}[],
 *   programs: {name: string, up: boolean, running: number, max_running: number}[]}} Status
 * @typedef {{at: string, jobs: number, names: string[]}} Minute
 * @typedef {{from: string, minutes: Minute[], uncounted: number}} Upcoming
 * @typedef {{name: string, team: ?string, jobs: number, revision: ?number}} CronFile
 * @typedef {{file: string, revision: number, by: string, at: string, message: ?string, deleted: boolean,
 *   removed_jobs: number}} Revision
 * @typedef {{at: string, by: string, job: ?string, what: string}} Change
 * @typedef {{name: string, team: ?string, scopes: string[], signed_in: boolean, time: string,
 *   timezone: ?string}} Caller
 * @typedef {{run: Run, dropped: number, text: string, offset: number, complete: boolean}} Output
 * @typedef {Record<string, string | number | boolean | null | undefined>} Query
 */

/**
 * @template T
 * @typedef {{data: T, next?: string, stale?: string, warning?: string}} Reply
 */

/** A node that takes longer than this is as good as gone. */
const PATIENCE_MS = 20e3;

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {Notice} error
   */
  constructor(status, { message, hint }) {
    super(message);
    this.status = status;
    this.hint = hint;
  }
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function inWords(error) {
  if (error instanceof Refusal && error.hint) return `${error.message} (${error.hint})`;
  return /** @type {Error} */ (error).message;
}

/**
 * @param {string} method
 * @param {string} path
 * @param {{body?: object, token?: string, key?: string}} [extras] A request takes effect once for each `key`.
 * @returns {Promise<Reply<any>>}
 */
export async function send(method, path, extras = {}) {
  const { body, token, key } = extras;
  // No other site can set this header, which is how a shared dashboard knows that the request is its own.
  const headers = new Headers({ "Onecron-Dashboard": "1" });
  if (token) headers.set("Authorization", `Bearer ${token}`);
  if (key) headers.set("Idempotency-Key", key);
  const deadline = new AbortController();
  setTimeout(() => deadline.abort(new Error("the node has not answered")), PATIENCE_MS);

  const response = await fetch(path, {
    method,
    headers,
    body: body && JSON.stringify(body),
    referrerPolicy: "same-origin",
    signal: deadline.signal,
  });
  if (response.status === 204) return { data: null };
  if (response.headers.get("Content-Type") !== "application/json") {
    throw new Refusal(response.status, { message: `the answer is not onecron's, and has the status ${response.status}`, hint: "reload the page" });
  }
  const reply = await response.json();
  if (!response.ok) throw new Refusal(response.status, reply.error);
  return reply;
}

/**
 * @param {Query} query Values that are empty are left out.
 * @returns {string}
 */
export function queryText(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : "";
}

/**
 * @param {string} path
 * @param {Query} [query]
 * @returns {Promise<Reply<any>>}
 */
export function get(path, query = {}) {
  return send("GET", `v1/${path}${queryText(query)}`);
}

/**
 * @param {string} name
 * @returns {string}
 */
export function jobPath(name) {
  return `jobs/${encodeURIComponent(name)}`;
}
