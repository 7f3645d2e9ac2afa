// The coming 24 hours, and their crowded minutes.

import { get } from "./api.js";
import { draw, make } from "./dom.js";
import { FILES_OFFERED, card, count, heading, jobFilters, jobLink, moment, pager, quiet, table, withCode } from "./parts.js";
import { DAY_MS, clock, hourOf, zoneName } from "./time.js";

/** @typedef {import("./api.js").Minute} Minute */
/** @typedef {import("./api.js").Upcoming} Upcoming */

const HOUR_MS = 3600e3;
const PAGE_ROWS = 40;
const CROWDED_ROWS = 10;

/**
 * @param {Upcoming} upcoming
 * @returns {Minute[]}
 */
function mostCrowded({ minutes }) {
  return minutes.filter((minute) => minute.jobs > 1).sort((one, other) => other.jobs - one.jobs);
}

/**
 * A line for each minute, as high as the number of jobs that fire in it.
 * @param {Upcoming} upcoming
 * @returns {HTMLElement}
 */
export function dayChart(upcoming) {
  const from = Date.parse(upcoming.from);
  /** @type {(time: number) => string} */
  const across = (time) => `${(100 * (time - from)) / DAY_MS}%`;
  const [busiest] = mostCrowded(upcoming);
  const most = busiest ? busiest.jobs : 1;

  const lines = upcoming.minutes.map(({ at, jobs }) => {
    const x = across(Date.parse(at));
    const className = jobs > 2 && 2 * jobs > most ? "minute crowded" : "minute";
    return draw("line", { class: className, x1: x, x2: x, y1: 80, y2: 78 - (76 * jobs) / most }, draw("title", "", `${clock(at)}: ${count(jobs, "job")}`));
  });

  const labels = [];
  for (let time = Math.ceil(from / (HOUR_MS / 4)) * (HOUR_MS / 4); time < from + DAY_MS - HOUR_MS; time += HOUR_MS / 4) {
    const [hour, minute] = hourOf(time).split(":").map(Number);
    if (hour % 4 === 0 && minute === 0 && time > from + HOUR_MS) {
      labels.push(draw("text", { x: across(time), y: 96, "text-anchor": "middle" }, hourOf(time)));
    }
  }

  let caption = `Jobs that fire in each minute, in ${zoneName()}.`;
  if (busiest) caption += ` The busiest minute is ${clock(busiest.at)}, with ${count(most, "job")}.`;
  if (upcoming.uncounted) caption += ` ${count(upcoming.uncounted, "job")} could not be counted; a filter narrows them down.`;
  const axis = draw("line", { class: "axis", x1: 0, x2: "100%", y1: 80.5, y2: 80.5 });
  return make("figure", "", draw("svg", { class: "chart", height: 100, role: "img", "aria-label": caption }, axis, ...lines, ...labels), make("figcaption", "", caption));
}

/**
 * @param {Minute[]} minutes
 * @param {number} named How many jobs of each minute are named.
 * @returns {HTMLElement}
 */
export function minuteTable(minutes, named) {
  const rows = minutes.map(({ at, jobs, names }) => {
    const links = names.slice(0, named).map((job) => jobLink({ job }));
    const rest = jobs > links.length ? quiet(`and ${(jobs - links.length).toLocaleString("en")} more`) : null;
    return [moment(at), jobs.toLocaleString("en"), make("div", "names", ...links, rest)];
  });
  return table("minutes", ["When", "Jobs", "Which"], rows, "There is no such minute in the coming 24 hours.");
}

/**
 * @param {import("./parts.js").Visit} visit
 * @returns {Promise<import("./parts.js").Page>}
 */
export async function upcomingPage({ query, known }) {
  const wanted = { matching: query.text, team: query.team, file: query.file };
  const [reply, files] = await Promise.all([get("upcoming", wanted), get("files", { limit: FILES_OFFERED }), known]);
  /** @type {Upcoming} */
  const upcoming = reply.data;

  const later = upcoming.minutes.filter(({ at }) => at > (query.after || ""));
  const next = later.length > PAGE_ROWS ? later[PAGE_ROWS - 1].at : undefined;
  const advice = make("p", "quiet", ...withCode("The option `jitter=5m` spreads such jobs over five minutes."));
  return {
    title: "Upcoming",
    content: [
      heading("The coming 24 hours", make("div", { class: "filters", role: "search" }, ...jobFilters(query, files.data))),
      make("section", "card", dayChart(upcoming)),
      make(
        "div",
        "pair",
        card("In order", null, minuteTable(later.slice(0, PAGE_ROWS), 8), pager(query, next)),
        card("The most crowded minutes", null, minuteTable(mostCrowded(upcoming).slice(0, CROWDED_ROWS), 4), advice),
      ),
    ],
  };
}
