// The list of jobs, each with a cell for each of the last 30 days.

import { addressOfJob } from "./address.js";
import { get } from "./api.js";
import { make } from "./dom.js";
import { FILES_OFFERED, badge, card, choice, count, heading, jobFilters, jobLink, lookOf, moment, pager, quiet, table } from "./parts.js";
import { dateOf, lastDates, span, zoneName } from "./time.js";

/** @typedef {import("./api.js").JobRow} JobRow */

const DAYS = 30;
const PAGE_ROWS = 50;

const STATES = ["unreachable", "failing", "blocked", "overdue", "paused", "running", "ok"];

const ORDERS = [
  ["", "Trouble first"],
  ["name", "By name"],
  ["next", "Next to run first"],
  ["last", "Latest run first"],
  ["took", "Slowest first"],
];

/**
 * The classes and the sign of a cell. A success has no sign, so that all others stand out.
 * @param {string} outcome
 * @param {boolean} recovered
 * @returns {[string, string]}
 */
function cellLook(outcome, recovered) {
  const { tone, sign } = lookOf(outcome);
  return [`day ${tone}${recovered ? " recovered" : ""}`, outcome === "succeeded" ? "" : sign];
}

/**
 * @param {JobRow} job
 * @param {string} date
 * @returns {HTMLElement}
 */
function dayCell(job, date) {
  const day = job.days.find((day) => day.date === date);
  if (!day && job.forgotten_until && date <= dateOf(job.forgotten_until)) {
    return make("span", { class: "day forgotten", title: `${date}: history is no longer kept` });
  }
  if (!day) return make("span", { class: "day", title: `${date}: no firing` });

  const words = [`${date}: ${day.outcome}`];
  if (day.records > 1) words.push(day.troubles ? `${day.troubles} of ${day.records} went wrong` : count(day.records, "run"));
  if (day.recovered) words.push("it succeeded later");

  const [className, sign] = cellLook(day.outcome, day.recovered);
  const href = addressOfJob({ job: job.name, scheduled: day.scheduled, token: day.token });
  // The keyboard stops only at trouble. The job's own page leads to every run.
  const tabindex = day.troubles ? 0 : -1;
  return make("a", { class: className, href, tabindex, title: words.join("; "), "aria-label": words.join("; ") }, sign);
}

/**
 * @param {string[]} dates
 * @returns {HTMLElement}
 */
function dateLabels(dates) {
  const format = new Intl.DateTimeFormat("en-GB", { timeZone: "UTC", day: "numeric", month: "short" });
  const labels = dates.map((date, index) => {
    const daysAgo = dates.length - 1 - index;
    if (daysAgo % 7) return make("span", "");
    return make("span", "", make("span", "", daysAgo ? format.format(new Date(date)) : "today"));
  });
  return make("div", "days labels", ...labels);
}

/** @returns {HTMLElement} */
function legend() {
  /** @type {(look: [string, string], words: string) => HTMLElement} */
  const entry = ([className, sign], words) => make("span", "", make("span", className, sign), words);
  return make(
    "p",
    "legend",
    entry(cellLook("succeeded", false), "succeeded"),
    entry(cellLook("failed", false), "failed"),
    entry(cellLook("failed", true), "failed, then succeeded"),
    entry(cellLook("missed", false), "missed or killed"),
    entry(cellLook("skipped", false), "skipped"),
    entry(cellLook("running", false), "running"),
    entry(["day forgotten", ""], "not kept"),
  );
}

/**
 * @param {JobRow} job
 * @param {string[]} dates
 * @returns {import("./dom.js").Content[]}
 */
function jobRow(job, dates) {
  return [
    badge(job.state),
    jobLink({ job: job.name }),
    make("div", "days", ...dates.map((date) => dayCell(job, date))),
    make("code", { class: "quiet", title: `${job.schedule} in ${job.timezone}` }, job.schedule),
    job.paused ? quiet("paused") : moment(job.next),
    job.last_took_ms === null ? null : span(job.last_took_ms),
  ];
}

/**
 * @param {import("./parts.js").Visit} visit
 * @returns {Promise<import("./parts.js").Page>}
 */
export async function jobsPage({ query, zone, known }) {
  const { text, state, team, file, after } = query;
  const wanted = { matching: text, state, team, file, after, sort: query.sort || "state" };
  const [jobs, files] = await Promise.all([
    get("jobs", { ...wanted, limit: PAGE_ROWS, recent: 0, days: DAYS, tz: zone }),
    get("files", { limit: FILES_OFFERED }),
    known,
  ]);

  const states = STATES.map((state) => [state, state]);
  const filters = [
    ...jobFilters(query, files.data),
    choice(query, "state", "State", [["", "All states"], ...states]),
    choice(query, "sort", "Order", ORDERS),
  ];

  const dates = lastDates(DAYS);
  const columns = ["State", "Job", dateLabels(dates), "Schedule", "Next firing", "Last run took"];
  const rows = jobs.data.map((/** @type {JobRow} */ job) => jobRow(job, dates));
  const grid = table("grid", columns, rows, "No job matches.");
  return {
    title: "Jobs",
    content: [
      heading("Jobs", make("div", { class: "filters", role: "search" }, ...filters)),
      card(`The worst of each day, in ${zoneName()}`, legend(), grid, pager(query, jobs.next)),
    ],
  };
}
