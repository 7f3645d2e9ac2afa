// The first page: what needs attention, and below it what runs next and what has changed.

import { addressOf, addressOfJob } from "./address.js";
import { get } from "./api.js";
import { latestChanges } from "./changes.js";
import { make, update } from "./dom.js";
import { badge, card, count, jobLink, link, moment, noticeList, quiet, slot, table } from "./parts.js";
import { fromNow, withClockTimes } from "./time.js";
import { dayChart, minuteTable } from "./upcoming.js";

/** @typedef {import("./api.js").Status} Status */

/** Rows in each of the two lower cards. */
const ROWS = 6;

/**
 * @param {Status} status
 * @returns {Status["states"]}
 */
export function troubledStates(status) {
  return status.states.filter(({ state, jobs }) => jobs && state !== "ok" && state !== "running");
}

/**
 * @param {Status} status
 * @returns {HTMLElement}
 */
function jobsVerdict(status) {
  const troubled = troubledStates(status).map(({ state, jobs }) =>
    link(addressOf("jobs", "", { state }), badge(state, `${jobs.toLocaleString("en")} ${state}`)),
  );
  const verdict = troubled.length ? troubled : [badge("ok", "None needs attention")];
  const totals = `${count(status.jobs, "job")}, ${status.running} running`;
  return make("section", { id: "jobs-verdict", class: "card verdict" }, make("h2", "", "Jobs"), ...verdict, quiet(totals));
}

/**
 * @param {Status} status
 * @param {string | undefined} stale
 * @returns {HTMLElement}
 */
function clusterVerdict(status, stale) {
  let verdict = badge("healthy", "Healthy");
  if (stale) verdict = badge("down", "No majority");
  else if (!status.healthy) verdict = badge("blocked", count(status.problems.length, "problem"));

  // A team is shown no nodes.
  const up = status.nodes.filter((node) => node.up).length;
  const nodes = status.nodes.length ? quiet(`${up} of ${count(status.nodes.length, "node")} up`) : null;
  return make("section", { id: "cluster-verdict", class: "card verdict" }, make("h2", "", "Cluster"), link(addressOf("cluster"), verdict), nodes);
}

/**
 * @param {import("./api.js").Trouble} trouble
 * @returns {import("./dom.js").Content[]}
 */
function troubleRow(trouble) {
  const lastLine = trouble.last_line && make("code", { class: "last-line", title: trouble.last_line }, trouble.last_line);
  const changed = trouble.diff_command && make("span", "warn", " Its file has changed since it last succeeded.");
  return [
    badge(trouble.state),
    make("span", "", jobLink(trouble), trouble.jobs > 1 ? quiet(` and ${trouble.jobs - 1} more`) : null),
    make("div", "cause", make("div", { title: trouble.cause }, withClockTimes(trouble.cause), changed), lastLine),
    trouble.since && make("div", "when", make("div", "", fromNow(trouble.since)), make("div", "quiet", moment(trouble.since))),
    link(addressOfJob(trouble), trouble.token ? "Output" : "Why"),
  ];
}

/**
 * @param {Status} status
 * @returns {HTMLElement}
 */
function attention(status) {
  const unlisted = troubledStates(status).flatMap(({ state, jobs }) => {
    const listed = status.attention.reduce((sum, trouble) => sum + (trouble.state === state ? trouble.jobs : 0), 0);
    return jobs > listed ? [link(addressOf("jobs", "", { state }), `${(jobs - listed).toLocaleString("en")} more ${state} »`)] : [];
  });
  const columns = ["State", "Job", "What happened", "When", "See"];
  const nothing = status.jobs ? "No job is failing, blocked, overdue, unreachable or paused." : "The cluster has no jobs yet.";
  const rows = table("attention", columns, status.attention.map(troubleRow), nothing);
  return make("section", { id: "attention", class: "card", "aria-label": "Jobs that need attention" }, rows, make("p", "pager", ...unlisted));
}

/**
 * @param {import("./parts.js").Visit} visit
 * @returns {Promise<import("./parts.js").Page>}
 */
export async function overviewPage(visit) {
  const [{ data: status, stale }] = await Promise.all([visit.status(), visit.known]);
  const next = card("What runs next", link(addressOf("upcoming"), "The coming 24 hours »"), slot("next"));
  const changed = card("What has changed", link(addressOf("changes"), "All changes »"), slot("changed"));
  const problems = status.problems.length ? card("What is wrong with the cluster", null, noticeList(status.problems)) : null;
  return {
    title: "Overview",
    content: [
      make("h1", { class: "unseen", tabindex: -1 }, "Overview"),
      make("div", "verdicts", jobsVerdict(status), clusterVerdict(status, stale)),
      make("div", "", problems),
      attention(status),
      make("div", "pair", next, changed),
    ],
    slots: {
      async next(place) {
        /** @type {import("./api.js").Upcoming} */
        const upcoming = (await get("upcoming")).data;
        update(place, [dayChart(upcoming), minuteTable(upcoming.minutes.slice(0, ROWS), 2)]);
      },
      async changed(place) {
        update(place, [await latestChanges({ limit: ROWS })]);
      },
    },
  };
}
