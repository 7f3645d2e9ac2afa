// Times and durations in words. Every time names its zone, and "now" is the cluster's, not the browser's.

export const DAY_MS = 86400e3;

let now = 0;
let formats = formatsFor("UTC");

/**
 * @param {string} timeZone
 * @returns {{timeZone: string} & Record<"date" | "day" | "minute" | "second" | "hour", Intl.DateTimeFormat>}
 */
function formatsFor(timeZone) {
  /** @type {(options: Intl.DateTimeFormatOptions) => Intl.DateTimeFormat} */
  const format = (options) => new Intl.DateTimeFormat("en-GB", { timeZone, ...options });
  return {
    timeZone,
    date: new Intl.DateTimeFormat("sv", { timeZone, dateStyle: "short" }),
    day: format({ weekday: "short", day: "numeric", month: "short" }),
    hour: format({ hour: "2-digit", minute: "2-digit" }),
    minute: format({ hour: "2-digit", minute: "2-digit", timeZoneName: "short" }),
    second: format({ hour: "2-digit", minute: "2-digit", second: "2-digit", timeZoneName: "short" }),
  };
}

/**
 * @param {string} time
 * @param {string} zone
 * @returns {void}
 */
export function setClock(time, zone) {
  now = Date.parse(time);
  if (zone !== formats.timeZone) formats = formatsFor(zone);
}

/** @returns {string} */
export function zoneName() {
  return formats.timeZone;
}

/**
 * As in `2027-03-01`.
 * @param {string | number} time
 * @returns {string}
 */
export function dateOf(time) {
  return formats.date.format(new Date(time));
}

/**
 * The dates up to today, oldest first.
 * @param {number} count
 * @returns {string[]}
 */
export function lastDates(count) {
  // Dates are counted in UTC, where every day has 24 hours.
  const today = Date.parse(dateOf(now));
  return Array.from({ length: count }, (_, index) => new Date(today - (count - 1 - index) * DAY_MS).toISOString().slice(0, 10));
}

/**
 * For the axis of a chart, whose caption names the zone.
 * @param {number} time
 * @returns {string}
 */
export function hourOf(time) {
  return formats.hour.format(time);
}

/**
 * As in `today 02:30 CET` or `Mon 1 Mar 02:30:15 CET`.
 * @param {string} time
 * @returns {string}
 */
export function clock(time) {
  const moment = new Date(time);
  const [date, today] = [dateOf(time), dateOf(now)];
  const near = ["yesterday", "today", "tomorrow"][(Date.parse(date) - Date.parse(today)) / DAY_MS + 1];
  const isFar = Math.abs(moment.getTime() - now) > 180 * DAY_MS;
  const day = near || (isFar ? date : formats.day.format(moment).replace(",", ""));
  return `${day} ${(moment.getUTCSeconds() ? formats.second : formats.minute).format(moment)}`;
}

/**
 * One of the cluster's sentences, with its times written as all others on the page are.
 * @param {string} sentence
 * @returns {string}
 */
export function withClockTimes(sentence) {
  // A time in a command stays as it is, and a backtick follows it there.
  const times = /( at)? (\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:Z|[+-]\d\d:\d\d))(?!`)/g;
  return sentence.replace(times, (whole, _, time) => (Number.isNaN(Date.parse(time)) ? whole : ` ${clock(time)}`));
}

/**
 * @param {number} ms
 * @returns {string}
 */
export function span(ms) {
  if (ms < 1000) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 60e3) return `${Math.floor(ms / 100) / 10}s`;
  if (ms < 3600e3) return `${Math.floor(ms / 60e3)}m ${Math.floor(ms / 1000) % 60}s`;
  if (ms < DAY_MS) return `${Math.floor(ms / 3600e3)}h ${Math.floor(ms / 60e3) % 60}m`;
  return `${Math.floor(ms / DAY_MS)}d ${Math.floor(ms / 3600e3) % 24}h`;
}

/**
 * As in `3h 10m ago` or `in 5m`.
 * @param {string} time
 * @returns {string}
 */
export function fromNow(time) {
  const ahead = Date.parse(time) - now;
  const ms = Math.abs(ahead);
  if (ms < 60e3) return ahead > 0 ? "within a minute" : "just now";
  const words = ms < 3600e3 ? `${Math.floor(ms / 60e3)}m` : span(ms);
  return ahead > 0 ? `in ${words}` : `${words} ago`;
}

/**
 * How long a run took, or has been going. `null` if it never started, or nobody saw it end.
 * @param {import("./api.js").Run} run
 * @returns {?number}
 */
export function tookMs({ started, ended, outcome }) {
  if (started && ended) return Date.parse(ended) - Date.parse(started);
  return started && outcome === "running" ? now - Date.parse(started) : null;
}
