// Draws the page that the address names, and connects the controls that all pages share.

import { ask } from "./actions.js";
import { addressOf, addressOfJob, addressWith, currentAddress } from "./address.js";
import { Refusal, get, inWords } from "./api.js";
import { changesPage, filePage } from "./changes.js";
import { clusterPage } from "./cluster.js";
import { byId, make, setText, update } from "./dom.js";
import { Refresher } from "./fresh.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { overviewPage, troubledStates } from "./overview.js";
import { heading, link, withCode } from "./parts.js";
import { runsPage } from "./runs.js";
import { connectSession, showCaller } from "./session.js";
import { chosenZone, connectSettings, offerZones } from "./settings.js";
import { setClock } from "./time.js";
import { upcomingPage } from "./upcoming.js";

/** @typedef {import("./parts.js").Page} Page */
/** @typedef {import("./parts.js").Visit} Visit */

/** @type {Map<string, (visit: Visit) => Promise<Page>>} */
const PAGES = new Map([
  ["", overviewPage],
  ["jobs", jobsPage],
  ["jobs/", jobPage],
  ["upcoming", upcomingPage],
  ["runs", runsPage],
  ["changes", changesPage],
  ["files/", filePage],
  ["cluster", clusterPage],
]);

const TYPING_PAUSE_MS = 200;

/** @type {{place: ?string, page: ?Page}} */
let shown = { place: null, page: null };

/** Whether the next page should put the cursor into its search field. */
let wantsSearch = false;

const refresher = new Refresher(draw);

/** @returns {Visit["known"]} */
async function askWhoAndWhen() {
  /** @type {import("./api.js").Caller} */
  const caller = (await get("me")).data;
  const clusterZone = caller.timezone || "UTC";
  setClock(caller.time, chosenZone() || clusterZone);
  offerZones(clusterZone);
  return caller;
}

/** @returns {Visit} */
function newVisit() {
  /** @type {?ReturnType<Visit["status"]>} */
  let asked = null;
  const status = () => {
    asked = asked || get("status");
    return asked;
  };
  return { ...currentAddress(), zone: chosenZone(), known: askWhoAndWhen(), status };
}

/**
 * @param {Visit} visit
 * @returns {Promise<Page>}
 */
async function pageFor(visit) {
  /** @type {(words: string) => Page} */
  const notFound = (words) => ({
    title: "Not found",
    content: [heading("Not found"), make("section", "card", make("p", "", ...withCode(words)), link(addressOf("jobs"), "All jobs »"))],
  });

  const build = PAGES.get(visit.section + (visit.name && "/"));
  try {
    return build ? await build(visit) : notFound("The dashboard has no such page.");
  } catch (error) {
    if (error instanceof Refusal && [400, 404].includes(error.status)) return notFound(inWords(error));
    throw error;
  }
}

/**
 * @param {Visit} visit
 * @param {Page} page
 * @returns {void}
 */
function show({ section, name }, page) {
  const main = byId("page");
  const place = `${section}/${name}`;
  if (place === shown.place) {
    update(main, page.content);
  } else {
    main.replaceChildren(...page.content);
    scrollTo(0, 0);
    // So that the keyboard and a screen reader go on from the new page's top.
    const start = main.querySelector(wantsSearch ? "#search" : "h1");
    if (shown.place !== null && start instanceof HTMLElement) start.focus({ preventScroll: true });
  }
  shown = { place, page };
  wantsSearch = false;

  for (const tab of Array.from(document.querySelectorAll("nav a"))) {
    const isCurrent = tab.getAttribute("href") === addressOf(section === "files" ? "changes" : section);
    tab.setAttribute("aria-current", isCurrent ? "page" : "false");
  }
}

/**
 * What every page says of the cluster: in its title the number of jobs in trouble, and a warning if no job runs.
 * @param {import("./api.js").Reply<import("./api.js").Status>} reply
 * @param {string} title
 * @returns {void}
 */
function showStanding({ data: status, stale }, title) {
  const inTrouble = troubledStates(status).reduce((sum, { state, jobs }) => sum + (state === "paused" ? 0 : jobs), 0);
  document.title = `${inTrouble ? `(${inTrouble}) ` : ""}${title} · onecron`;

  if (stale) setText("warning", `No job can start, and this is only one node's last view: ${stale}.`);
  else setText("warning", status.dry_run ? "This is a dry run: firings are recorded, and nothing is executed." : "");
}

/**
 * @param {() => boolean} isWanted
 * @returns {Promise<"drawn" | "failed" | "signed out">}
 */
async function draw(isWanted) {
  try {
    const visit = newVisit();
    const [page, caller] = await Promise.all([pageFor(visit), visit.known]);
    if (!isWanted()) return "drawn";
    showCaller(caller);
    show(visit, page);

    const slots = Array.from(byId("page").querySelectorAll("div"), (element) => ({ element, fill: (page.slots || {})[element.dataset.slot || ""] }));
    await Promise.all(slots.map(({ element, fill }) => fill && fill(element)));

    const status = await visit.status();
    if (isWanted()) showStanding(status, page.title);
    return "drawn";
  } catch (error) {
    if (!isWanted()) return "failed";
    if (error instanceof Refusal && error.status === 401) {
      showCaller(null);
      return "signed out";
    }
    setText("warning", `What you see may be out of date, because the node cannot be asked: ${inWords(error)}. Trying again…`);
    return "failed";
  }
}

/**
 * Goes to an address without the `hashchange` that would clear a notice.
 * @param {string} address
 * @returns {void}
 */
function go(address) {
  history.pushState(null, "", address);
  refresher.now();
}

addEventListener("hashchange", () => {
  setText("notice", "");
  refresher.now();
});
document.addEventListener("visibilitychange", () => refresher.now());

byId("page").addEventListener("input", ({ target }) => {
  const control = /** @type {HTMLInputElement} */ (target);
  const name = control.dataset.filter;
  if (name === "text") {
    // One letter is worth neither a step back nor a search of all jobs.
    history.replaceState(null, "", addressWith({ text: control.value }));
    refresher.after(TYPING_PAUSE_MS);
  } else if (name) {
    go(addressWith({ [name]: control.value }));
  }
});

byId("page").addEventListener("click", ({ target }) => {
  const actions = (shown.page && shown.page.actions) || {};
  const question = actions[/** @type {HTMLElement} */ (target).dataset.action || ""];
  if (!question) return;
  const { name, query } = currentAddress();
  ask(question, (scheduled) => {
    if (question.showsItsRun) go(addressOfJob({ job: name, scheduled: scheduled || query.at }));
    else refresher.now();
  });
});

document.addEventListener("keydown", (event) => {
  const isTyping = event.target instanceof HTMLInputElement;
  if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  const search = document.getElementById("search");
  if (search) return search.focus();
  wantsSearch = true;
  location.hash = addressOf("jobs");
});

connectSettings(() => refresher.now());
connectSession(() => refresher.now());
refresher.now();
