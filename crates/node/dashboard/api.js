// The node's JSON API. Paths are relative, so the page works under the key of `onecron ui`.

/**
 * @typedef {{job: string, scheduled: string, through: ?string, node: ?string, token: ?number, attempt: number,
 *   outcome: string, exit_code: ?number, reason: ?string, started: ?string, ended: ?string}} Run
 * @typedef {{scheduled: string, outcome: string, took_ms: ?number}} Recent
 * @typedef {{name: string, schedule: string, command: string, paused: boolean, next: ?string, running: number,
 *   unreachable: number,
 *   recent: Recent[]}} Job
 * @typedef {{name: string, role: string, state: string, running: number, max_running: number, load: ?number,
 *   clock_offset_ms: ?number, clock_ok: boolean}} Member
 * @typedef {{name: string, kind: string, state: string, holder: ?string, token: ?number, waiting: number}} Lock
 * @typedef {{healthy: boolean, time: string, dry_run: boolean, jobs: number, running: number, waiting: number,
 *   nodes: Member[], programs: {name: string}[], problems: {message: string, hint: string}[]}} Status
 * @typedef {{run: Run, dropped: number, text: string, offset: number, complete: boolean}} Output
 */

/**
 * @template T
 * @typedef {{data: T, next?: string, stale?: string}} Reply
 */

/**
 * @param {string} path
 * @param {string} method
 * @returns {Promise<Reply<any>>}
 */
async function send(path, method) {
  const response = await fetch(`v1/${path}`, { method, referrerPolicy: "same-origin" });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

/**
 * @param {string} path
 * @param {Record<string, string | number | boolean | null>} [query] Those that are null are left out.
 * @returns {Promise<Reply<any>>}
 */
export function get(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== null);
  return send(`${path}?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`, "GET");
}

/**
 * @param {string} path
 * @returns {Promise<Reply<any>>}
 */
export function post(path) {
  return send(path, "POST");
}

/**
 * @param {string} name
 * @returns {string}
 */
export function jobPath(name) {
  return `jobs/${encodeURIComponent(name)}`;
}
