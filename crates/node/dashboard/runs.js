// The history of runs.

import { addressOfJob, addressWith } from "./address.js";
import { get } from "./api.js";
import { make } from "./dom.js";
import { badge, choice, heading, jobLink, link, moment, pager, table } from "./parts.js";
import { clock, span, tookMs } from "./time.js";

/** @typedef {import("./api.js").Run} Run */

const PAGE_ROWS = 50;

const PERIODS = [
  ["", "Any time"],
  ["1h", "The last hour"],
  ["24h", "The last 24 hours"],
  ["7d", "The last 7 days"],
];

/**
 * @param {Run} run
 * @returns {string}
 */
function runDetail(run) {
  const details = [
    run.through && `through ${clock(run.through)}`,
    !["schedule", "after"].includes(run.trigger) && run.trigger,
    run.shard !== null && `shard ${run.shard}`,
    run.item !== null && `item ${run.item.slice(0, 40)}`,
    ...Object.entries(run.params).map(([name, value]) => `${name}=${value.slice(0, 40)}`),
    run.attempt > 1 && `attempt ${run.attempt}`,
    run.exit_code && `exit code ${run.exit_code}`,
    run.reason,
  ];
  return details.filter(Boolean).join("; ");
}

/**
 * @param {Run[]} runs
 * @param {boolean} namesJobs
 * @returns {HTMLElement}
 */
export function runTable(runs, namesJobs) {
  const columns = ["Outcome", ...(namesJobs ? ["Job"] : []), "Scheduled for", "Took", "Node", "Detail"];
  const rows = runs.map((run) => {
    const took = tookMs(run);
    return [
      badge(run.outcome),
      ...(namesJobs ? [jobLink({ job: run.job })] : []),
      link(addressOfJob(run), moment(run.scheduled)),
      took === null ? null : span(took),
      run.node,
      make("span", "wrap", runDetail(run)),
    ];
  });
  return table("runs", columns, rows, "There is no such run on record.");
}

/**
 * @param {import("./parts.js").Visit} visit
 * @returns {Promise<import("./parts.js").Page>}
 */
export async function runsPage(visit) {
  const { query, known } = visit;
  const { job, only, since, node, after } = query;
  const wanted = { job, since, node, after, failed: only === "failed", going: only === "going", limit: PAGE_ROWS };
  const [runs, { data: status }] = await Promise.all([get("runs", wanted), visit.status(), known]);

  const nodes = status.nodes.map(({ name }) => [name, name]);
  const filters = [
    job ? link(addressWith({ job: null }), "Of all jobs") : null,
    choice(query, "only", "Outcome", [["", "All outcomes"], ["failed", "Only trouble"], ["going", "Only running"]]),
    choice(query, "since", "Period", PERIODS),
    nodes.length ? choice(query, "node", "Node", [["", "All nodes"], ...nodes]) : null,
  ];
  const title = job ? `Runs of ${job}` : "Runs";
  return {
    title,
    content: [
      heading(title, make("div", { class: "filters", role: "search" }, ...filters)),
      make("section", "card", runTable(runs.data, !job), pager(query, runs.next)),
    ],
  };
}
