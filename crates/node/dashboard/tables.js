// The tables of jobs, nodes, locks and runs.

import { clock, make, opener, span, table } from "./dom.js";

/**
 * @param {string} word
 * @returns {HTMLElement}
 */
function coloured(word) {
  return make("span", word, word);
}

/**
 * A bar for each record, oldest first, as high as the run was long.
 * @param {import("./api.js").Recent[]} recent
 * @returns {HTMLElement}
 */
function bars(recent) {
  const longest = Math.max(1, ...recent.map((run) => run.took_ms || 0));
  const all = recent.map((run) => {
    const bar = make("i", run.outcome);
    bar.title = `${clock(run.scheduled)}: ${run.outcome}${run.took_ms === null ? "" : `, ${span(run.took_ms)}`}`;
    bar.style.height = `${25 + (75 * (run.took_ms || 0)) / longest}%`;
    return bar;
  });
  return make("span", "recent", ...all.reverse());
}

/**
 * @param {import("./api.js").Job[]} jobs
 * @returns {void}
 */
export function showJobs(jobs) {
  const rows = jobs.map((job) => {
    const [last] = job.recent;
    return [
      opener("link", job.name, { job: job.name }),
      make("code", "", job.schedule),
      job.paused ? coloured("paused") : job.next ? clock(job.next) : "",
      job.running ? coloured(job.unreachable ? "unreachable" : "running") : last ? coloured(last.outcome) : "",
      last && last.took_ms !== null ? span(last.took_ms) : "",
      bars(job.recent),
      Object.assign(make("code", "quiet", job.command.slice(0, 200)), { title: job.command }),
    ];
  });
  table("jobs", ["Job", "Schedule", "Next", "Last", "Took", "Recent", "Command"], rows, rows.length ? "" : "No jobs.");
}

/**
 * @param {import("./api.js").Member[]} nodes
 * @returns {void}
 */
export function showNodes(nodes) {
  const rows = nodes.map((node) => [
    node.name,
    node.role,
    coloured(node.state),
    `${node.running} / ${node.max_running}`,
    node.load === null ? "" : node.load.toFixed(2),
    make("span", node.clock_ok ? "" : "failed", node.clock_offset_ms === null ? "" : `${node.clock_offset_ms} ms`),
  ]);
  table("nodes", ["Node", "Role", "State", "Running", "Load", "Clock offset"], rows, "");
}

/**
 * @param {import("./api.js").Reply<import("./api.js").Lock[]>} locks
 * @returns {void}
 */
export function showLocks({ data, next }) {
  const rows = data.map((lock) => [
    lock.kind === "job" ? opener("link", lock.name, { job: lock.name }) : lock.name,
    coloured(lock.state),
    lock.holder || "",
    String(lock.token || ""),
    String(lock.waiting),
  ]);
  const note = next ? "onecron locks lists the rest." : rows.length ? "" : "None is held.";
  table("locks", ["Lock", "State", "Holder", "Token", "Waiting"], rows, note);
}

/**
 * @param {import("./api.js").Run[]} runs
 * @returns {void}
 */
export function showRuns(runs) {
  const rows = runs.map((run) => [
    opener("link", clock(run.scheduled), run),
    run.node || "",
    coloured(run.outcome),
    run.started && run.ended ? span(Date.parse(run.ended) - Date.parse(run.started)) : "",
    [run.attempt > 1 && `attempt ${run.attempt}`, run.exit_code && `exit code ${run.exit_code}`, run.reason].filter(Boolean).join("; "),
  ]);
  table("runs", ["Scheduled", "Node", "Outcome", "Took", "Detail"], rows, rows.length ? "" : "It has not fired yet.");
}
