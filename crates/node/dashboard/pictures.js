// The two pictures on a job's page: how long its runs took, and its chain.

import { addressOfJob } from "./address.js";
import { draw, make } from "./dom.js";
import { count, lookOf } from "./parts.js";
import { clock, span, tookMs } from "./time.js";

/** @typedef {import("./api.js").Run} Run */
/** @typedef {import("./api.js").Step} Step */

/** In pixels: the room above the bars for their signs, and the tallest bar. */
const SIGN_ROOM = 16;
const BAR_HEIGHT = 84;

/** A job with few runs still gets narrow bars. */
const FEWEST_PLACES = 30;

/**
 * A bar for each run, oldest first. One that did not succeed has a sign above it.
 * @param {Run[]} newestFirst
 * @param {?string} chosen The firing that the page shows.
 * @returns {HTMLElement}
 */
export function durationChart(newestFirst, chosen) {
  if (!newestFirst.length) return make("p", "empty", "The job has not fired yet.");
  const runs = newestFirst.slice().reverse();
  const durations = runs.flatMap((run) => (run.ended ? [tookMs(run) || 0] : [])).sort((one, other) => one - other);
  const longest = Math.max(1, ...runs.map((run) => tookMs(run) || 0));
  const width = 100 / Math.max(runs.length, FEWEST_PLACES);
  const floor = SIGN_ROOM + BAR_HEIGHT;

  const bars = runs.map((run, index) => {
    const took = tookMs(run);
    const height = Math.max(2, (BAR_HEIGHT * (took || 0)) / longest);
    const { tone, sign } = lookOf(run.outcome);
    const left = 100 - (runs.length - index) * width;
    // The table of runs leads to the same pages, without a hundred stops for the keyboard.
    return draw(
      "a",
      { href: addressOfJob(run), class: `${tone}${run.scheduled === chosen ? " chosen" : ""}`, tabindex: -1 },
      draw("title", "", `${clock(run.scheduled)}: ${run.outcome}${took === null ? "" : `, ${span(took)}`}`),
      draw("rect", { class: "reach", x: `${left}%`, width: `${width}%`, y: 0, height: floor }),
      draw("rect", { class: "took", x: `${left + width * 0.15}%`, width: `${width * 0.7}%`, y: floor - height, height, rx: 1 }),
      run.outcome === "succeeded" ? null : draw("text", { x: `${left + width / 2}%`, y: floor - height - 3, "text-anchor": "middle" }, sign),
    );
  });

  let caption = `${count(runs.length, "run")}, from ${clock(runs[0].scheduled)} to ${clock(newestFirst[0].scheduled)}.`;
  if (durations.length) caption += ` A typical run took ${span(durations[durations.length >> 1])}, and the longest ${span(longest)}.`;
  const axis = draw("line", { class: "axis", x1: 0, x2: "100%", y1: floor + 0.5, y2: floor + 0.5 });
  const chart = draw("svg", { id: "durations", class: "chart", height: floor + 2, role: "img", "aria-label": caption }, axis, ...bars);
  return make("figure", "", chart, make("figcaption", "", caption));
}

/** In pixels: a step's box, and the distance from one box to the next. */
const BOX = { width: 192, height: 44 };
const PITCH = { across: 228, down: 56 };
const NAME_CHARACTERS = 22;

/**
 * A column for each depth, with lines from each step to those that follow it.
 * @param {Step[]} steps
 * @param {string} job The one whose page this is.
 * @returns {HTMLElement}
 */
export function chainPicture(steps, job) {
  const shallowest = Math.min(...steps.map((step) => step.depth));
  /** @type {Map<string, {x: number, y: number}>} */
  const places = new Map();
  /** @type {number[]} */
  const filled = [];
  for (const step of steps) {
    const column = step.depth - shallowest;
    const row = filled[column] || 0;
    filled[column] = row + 1;
    places.set(step.job, { x: 2 + column * PITCH.across, y: 2 + row * PITCH.down });
  }

  const lines = [];
  const boxes = [];
  for (const step of steps) {
    const { x, y } = places.get(step.job) || { x: 0, y: 0 };
    for (const from of step.after.flatMap((earlier) => places.get(earlier) || [])) {
      const [start, end] = [from.y + BOX.height / 2, y + BOX.height / 2];
      const bend = x - (PITCH.across - BOX.width) / 2;
      const arrow = `m-6,-4 l6,4 l-6,4`;
      lines.push(draw("path", { d: `M${from.x + BOX.width},${start} C${bend},${start} ${bend - 8},${end} ${x - 6},${end} H${x} ${arrow}` }));
    }

    const { tone, sign } = lookOf(step.verdict);
    const name = step.job.length > NAME_CHARACTERS ? `…${step.job.slice(1 - NAME_CHARACTERS)}` : step.job;
    const remark = step.holds_up ? ", holds up the rest" : step.when === "success" ? "" : `, on ${step.when === "always" ? "any end" : step.when}`;
    boxes.push(
      draw(
        "a",
        { href: addressOfJob(step), class: `${tone}${step.job === job ? " chosen" : ""}` },
        draw("title", "", `${step.job}: ${step.verdict}${step.after.length ? `; it follows ${step.after.join(", ")}` : ""}`),
        draw("rect", { x, y, ...BOX, rx: 6 }),
        draw("text", { class: "step", x: x + 10, y: y + 18 }, name),
        draw("text", { x: x + 10, y: y + 35 }, `${sign} ${step.verdict}${remark}`),
      ),
    );
  }

  const width = (filled.length - 1) * PITCH.across + BOX.width + 4;
  const height = (Math.max(...filled) - 1) * PITCH.down + BOX.height + 4;
  return make("div", "scroll", draw("svg", { id: "chain", class: "chain", width, height }, ...lines, ...boxes));
}
