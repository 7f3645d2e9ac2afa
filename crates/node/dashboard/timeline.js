// A lane for each node, with its runs coloured by outcome.

import { byId, clock, make, opener, span, update } from "./dom.js";

/** @typedef {import("./api.js").Run} Run */

/** Rows of a lane. Runs that would cover each other go below one another. */
const ROWS = 4;
const NOT_RUN = "not run";

/**
 * @param {string} name
 * @param {Run[]} runs
 * @param {number} from
 * @param {number} now
 * @returns {HTMLElement}
 */
function lane(name, runs, from, now) {
  const track = make("div", "track");
  const taken = new Array(ROWS).fill(-Infinity);
  /** @type {(time: number) => number} */
  const percent = (time) => (100 * (Math.max(time, from) - from)) / (now - from);
  for (const run of runs) {
    const [start, end] = extent(run, now);
    const free = taken.findIndex((until) => until < percent(start));
    const row = free < 0 ? taken.indexOf(Math.min(...taken)) : free;
    taken[row] = Math.max(percent(end), percent(start) + 0.5);
    const bar = opener(`run ${run.outcome}`, "", run);
    bar.title = `${run.job} at ${clock(run.scheduled)}: ${run.outcome}${run.started ? `, ${span(end - start)}` : ""}`;
    // The tables lead to the same runs, without a thousand stops for the keyboard.
    bar.tabIndex = -1;
    Object.assign(bar.style, { left: `${percent(start)}%`, width: `${percent(end) - percent(start)}%`, top: `${2 + row * 9}px` });
    track.append(bar);
  }
  return make("div", "lane", Object.assign(make("span", "", name), { title: name }), track);
}

/**
 * @param {Run} run
 * @param {number} now
 * @returns {[number, number]}
 */
function extent(run, now) {
  if (run.started) return [Date.parse(run.started), run.ended ? Date.parse(run.ended) : now];
  return [Date.parse(run.scheduled), Date.parse(run.through || run.scheduled)];
}

/**
 * @param {import("./api.js").Status} status
 * @param {import("./api.js").Reply<Run[]>} newest
 * @param {Run[]} going
 * @param {number} seconds
 * @returns {void}
 */
export function showTimeline(status, newest, going, seconds) {
  const now = Date.parse(status.time);
  const oldest = newest.data[newest.data.length - 1];
  // Where more ran than was fetched, the period shrinks: an empty stretch would read as silence.
  const from = Math.min(now - 1000, Math.max(now - seconds * 1000, newest.next ? extent(oldest, now)[0] : 0));
  const known = new Set(newest.data.map((run) => run.token));
  const runs = newest.data.concat(going.filter((run) => !known.has(run.token))).reverse();

  /** @type {Map<string, Run[]>} */
  const lanes = new Map([...status.nodes, ...status.programs].map((member) => [member.name, []]));
  for (const run of runs.filter((run) => extent(run, now)[1] >= from)) {
    const name = (run.started && run.node) || NOT_RUN;
    const its = lanes.get(name) || [];
    its.push(run);
    lanes.set(name, its);
  }
  const ticks = [0, 1, 2, 3, 4].map((step) => make("span", "", clock(from + ((now - from) * step) / 4)));
  update(byId("timeline"), [...Array.from(lanes, ([name, its]) => lane(name, its, from, now)), make("div", "axis", ...ticks)]);
}
