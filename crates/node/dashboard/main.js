// Fetches what the page shows once a second, and connects its controls. Only one page of each list is
// ever fetched, so ten thousand jobs cost no more than ten.

import { get } from "./api.js";
import { byId, control, make, setText, update } from "./dom.js";
import { act, openJob, refreshJob } from "./job.js";
import { showJobs, showLocks, showNodes } from "./tables.js";
import { showTimeline } from "./timeline.js";

/** The cursors of the pages of jobs up to the one that is shown. */
let pages = [""];
let nextPage = "";
let wake = () => {};
let wanted = false;

/**
 * @param {string} className
 * @param {string} text
 * @returns {void}
 */
function showHealth(className, text) {
  byId("health").className = className;
  setText("health", `● ${text}`);
}

/** @returns {Promise<void>} */
async function refresh() {
  const [{ data, stale }, jobs, runs, going, locks] = await Promise.all([
    get("status"),
    get("jobs", { limit: 25, after: pages[pages.length - 1], matching: control("search").value }),
    get("runs", { limit: 1000 }),
    get("runs", { limit: 500, going: true }),
    get("locks", { limit: 50, held: !control("free").checked }),
  ]);
  /** @type {import("./api.js").Status} */
  const status = data;
  if (stale) showHealth("failed", `Stale: ${stale}`);
  else showHealth(status.healthy ? "succeeded" : "paused", status.healthy ? "Healthy" : "Running, with problems");
  setText("counts", `${status.jobs} jobs, ${status.running} running, ${status.waiting} waiting${status.dry_run ? " (dry run)" : ""}`);
  update(byId("problems"), status.problems.map(({ message, hint }) => make("li", "", message, make("div", "quiet", hint))));
  showTimeline(status, runs, going.data, Number(control("window").value));
  showJobs(jobs.data);
  showNodes(status.nodes);
  showLocks(locks);
  nextPage = jobs.next || "";
  control("earlier").disabled = pages.length === 1;
  control("later").disabled = !nextPage;
}

/** @returns {void} */
function refreshSoon() {
  wanted = true;
  wake();
}

/** @returns {Promise<void>} */
async function keepFresh() {
  for (;;) {
    wanted = false;
    if (!document.hidden) {
      await Promise.all([refresh().catch((error) => showHealth("failed", `Not current: ${error.message}`)), refreshJob()]);
    }
    await new Promise((resolve) => {
      wake = () => resolve(null);
      setTimeout(resolve, wanted ? 0 : 1000);
    });
  }
}

/**
 * @param {string} id
 * @param {string} event
 * @param {(event: Event) => unknown} handle
 * @returns {void}
 */
function on(id, event, handle) {
  byId(id).addEventListener(event, (happened) => Promise.resolve(handle(happened)).then(refreshSoon));
}

on("search", "input", () => (pages = [""]));
on("earlier", "click", () => pages.length > 1 && pages.pop());
on("later", "click", () => nextPage && !pages.includes(nextPage) && pages.push(nextPage));
on("window", "change", () => {});
on("free", "change", () => {});
on("actions", "click", ({ target }) => target instanceof HTMLButtonElement && act(target.value));
on("theme", "click", () => {
  const root = document.documentElement;
  const dark = root.className ? root.className === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.className = dark ? "light" : "dark";
});
document.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLElement && target.dataset.job) {
    openJob(target.dataset);
    refreshSoon();
  }
});
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== byId("search")) {
    event.preventDefault();
    byId("search").focus();
  }
});
document.addEventListener("visibilitychange", refreshSoon);

update(byId("legend"), ["running", "succeeded", "failed", "missed", "skipped"].map((word) => make("span", word, word)));
byId("actions").hidden = true;
get("scopes").then(({ data }) => (byId("actions").hidden = !data.includes("operate")));
keepFresh();
