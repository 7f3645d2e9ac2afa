// A job's page: one firing with its output, and around it the job's history, chain and options.

import { questionsAbout } from "./actions.js";
import { addressOf, addressOfJob } from "./address.js";
import { Refusal, get, jobPath } from "./api.js";
import { hasRevisions, latestChanges } from "./changes.js";
import { make, update } from "./dom.js";
import { showOutput } from "./output.js";
import { badge, card, count, heading, link, moment, slot, table, withCode } from "./parts.js";
import { chainPicture, durationChart } from "./pictures.js";
import { runTable } from "./runs.js";
import { clock, withClockTimes } from "./time.js";

/** @typedef {import("./api.js").Run} Run */
/** @typedef {import("./api.js").Detail} Detail */
/** @typedef {import("./api.js").Why} Why */
/** @typedef {import("./dom.js").Content} Content */

const CHARTED_RUNS = 90;
const LISTED_RUNS = 10;
const LISTED_CHANGES = 5;

/**
 * @param {string} name
 * @returns {Promise<?Detail>} `null` for a job that has been removed. An alert may still link to its runs.
 */
async function detailOf(name) {
  try {
    return (await get(jobPath(name))).data;
  } catch (error) {
    if (error instanceof Refusal && error.message.includes("has been removed")) return null;
    throw error;
  }
}

/**
 * The firing and the run that the address names. By default they are those that are in trouble, or else the latest.
 * @param {import("./parts.js").Visit} visit
 * @param {?Detail} detail
 * @param {Run[]} runs
 * @returns {Promise<{scheduled: ?string, token: ?number}>}
 */
async function chosenRun({ name, query }, detail, runs) {
  const token = Number(query.run) || null;
  if (query.at) return { scheduled: query.at, token };
  if (token) return runs.find((run) => run.token === token) || (await get(`${jobPath(name)}/output`, { run: token })).data.run;
  if (detail && detail.trouble && !detail.job.running) return detail.trouble;
  return runs.find((run) => run.outcome === "running" || run.outcome === "unreachable") || { scheduled: null, token: null };
}

/**
 * What `onecron why` says, without the parts that this page shows in another way.
 * @param {Why} why
 * @returns {HTMLElement}
 */
function explanation({ explanation, verdict }) {
  const isShownElsewhere = (/** @type {string} */ line) =>
    line.startsWith("  ") || line.endsWith(`: ${verdict}`) || ["Its chain:", "Its output ended with:"].includes(line);
  const lines = explanation.filter((line) => !isShownElsewhere(line)).map(withClockTimes);
  return make("div", { id: "why", class: "why" }, ...lines.map((line) => make("p", "", ...withCode(line))));
}

/**
 * Links to the attempts and parts of a firing that has several.
 * @param {Run[]} runs
 * @param {?Run} shown
 * @returns {HTMLElement}
 */
function runTabs(runs, shown) {
  const few = runs.length > 12 ? runs.filter((run) => run === shown || run.outcome !== "succeeded").slice(-12) : runs;
  const tabs = few.map((run) => {
    const part = run.item !== null ? run.item.slice(0, 20) : run.shard !== null ? `shard ${run.shard}` : `run ${runs.indexOf(run) + 1}`;
    return make("a", { href: addressOfJob(run), "aria-current": run === shown }, badge(run.outcome, `${part} on ${run.node}`));
  });
  return make("div", "tabs", ...(runs.length > 1 ? tabs : []));
}

/**
 * @param {import("./api.js").Trouble} trouble
 * @returns {HTMLElement}
 */
function troubleBox(trouble) {
  const words = make("p", "", `${withClockTimes(trouble.cause)} `, make("span", "quiet", moment(trouble.since)));
  return make("section", `card trouble ${trouble.state}`, words, make("code", "command", trouble.command));
}

/**
 * @param {Detail} detail
 * @returns {HTMLElement}
 */
function facts({ job, description, next }) {
  const file = hasRevisions(job) ? link(addressOf("files", job.file), `${job.file}, line ${job.line}`) : job.file;
  /** @type {[string, Content][]} */
  const all = [
    ["Command", make("code", "wrap", job.command)],
    ["Schedule", make("span", "", make("code", "", job.schedule), make("div", "", `${description} (${job.timezone})`))],
    ["Next", next.length ? make("div", "", ...next.slice(0, 3).map((time) => make("div", "", moment(time)))) : null],
    ["Booked", job.booked ? count(job.booked, "run") : null],
    ["Runs as", job.user],
    ["Team", job.team && link(addressOf("jobs", "", { team: job.team }), job.team)],
    ["File", file],
  ];
  return make("dl", "", ...all.flatMap(([term, value]) => (value ? [make("dt", "", term), make("dd", "", value)] : [])));
}

/**
 * Those that somebody has set come first.
 * @param {import("./api.js").Option[]} options
 * @returns {HTMLElement}
 */
function optionTable(options) {
  const sorted = options.slice().sort((one, other) => Number(one.source === "default") - Number(other.source === "default"));
  const rows = sorted.map(({ key, value, source, line }) => {
    const setBy = line === null ? source : `${source === "file" ? "the defaults on " : ""}line ${line}`;
    const tone = source === "default" ? "quiet wrap" : "wrap";
    return [make("code", tone, key), make("code", tone, value), make("span", tone, setBy)];
  });
  return table("options", ["Option", "Value", "Set by"], rows, "");
}

/**
 * @param {import("./parts.js").Visit} visit
 * @returns {Promise<import("./parts.js").Page>}
 */
export async function jobPage(visit) {
  const { name } = visit;
  const [detail, history, caller] = await Promise.all([detailOf(name), get("runs", { job: name, limit: CHARTED_RUNS }), visit.known]);
  /** @type {Run[]} */
  const runs = history.data;
  const chosen = await chosenRun(visit, detail, runs);
  /** @type {Why} */
  const why = (await get(`${jobPath(name)}/why`, { time: chosen.scheduled })).data;

  const started = why.runs.filter((run) => run.token);
  const candidates = why.verdict === "succeeded" ? started : started.filter((run) => run.outcome !== "succeeded");
  const shown = started.concat(runs).find((run) => chosen.token && run.token === chosen.token) || candidates[candidates.length - 1] || null;
  const token = shown && shown.token;

  const actions = detail && caller.scopes.includes("operate") ? questionsAbout(detail, why) : {};
  const buttons = Object.keys(actions).map((action) => make("button", { type: "button", "data-action": action }, action));
  const firing = card(
    why.scheduled ? `The firing of ${clock(why.scheduled)}` : "No firing yet",
    why.scheduled && badge(why.verdict),
    explanation(why),
    runTabs(started, shown),
    token ? slot(`output-${token}`) : null,
  );

  const left = [
    firing,
    why.chain.length ? card("Its chain in this firing", null, chainPicture(why.chain, name)) : null,
    card("How long its runs took", null, durationChart(runs, why.scheduled)),
    card("Latest runs", link(addressOf("runs", "", { job: name }), "All its runs »"), runTable(runs.slice(0, LISTED_RUNS), false)),
  ];
  const right = detail
    ? [card("The job", null, facts(detail)), card("What has changed", null, slot("changed")), card("Options in force", null, optionTable(detail.options))]
    : [card("The job", null, make("p", "empty", "It has been removed."))];

  return {
    title: name,
    content: [
      heading(name, detail && badge(detail.job.state), make("div", { id: "actions", class: "buttons" }, ...buttons)),
      make("div", "", detail && detail.trouble && troubleBox(detail.trouble)),
      make("div", "pair wide-left", make("div", "stack", ...left), make("div", "stack", ...right)),
    ],
    actions,
    slots: {
      [`output-${token}`]: (place) => showOutput(place, name, token || 0),
      async changed(place) {
        if (detail) update(place, [await latestChanges({ limit: LISTED_CHANGES, job: detail.job })]);
      },
    },
  };
}
