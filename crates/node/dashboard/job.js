// The dialog of one job: why a firing went as it did, its output as it comes, and what can be done.

import { get, jobPath, post } from "./api.js";
import { byId, setText } from "./dom.js";
import { showRuns } from "./tables.js";

/** Characters of output that the page keeps. */
const OUTPUT = 300e3;

const dialog = /** @type {HTMLDialogElement} */ (byId("job"));

/**
 * Without a token it follows the job's latest run. `reading` is the run whose output is on the page.
 * @type {{job: string, scheduled: ?string, token: ?number, reading: ?number, offset: number, complete: boolean}}
 */
let shown = { job: "", scheduled: null, token: null, reading: null, offset: 0, complete: false };

/**
 * @param {DOMStringMap} target
 * @returns {void}
 */
export function openJob({ job = "", scheduled, token }) {
  shown = { job, scheduled: scheduled || null, token: Number(token) || null, reading: null, offset: 0, complete: false };
  setText("job-name", job);
  ["notice", "why", "output"].forEach((id) => setText(id, ""));
  if (!dialog.open) dialog.showModal();
}

/**
 * @param {typeof shown} view
 * @param {?number} token
 * @returns {Promise<void>}
 */
async function followOutput(view, token) {
  const page = byId("output");
  if (view.reading !== token) {
    Object.assign(view, { reading: token, offset: 0, complete: false });
    page.textContent = "";
  }
  setText("output-title", token ? `Output of run ${token}` : "Output");
  while (token && !view.complete) {
    /** @type {import("./api.js").Output} */
    const piece = (await get(`${jobPath(view.job)}/output`, { run: token, offset: view.offset })).data;
    if (view !== shown) return;
    Object.assign(view, { offset: piece.offset, complete: piece.complete });
    if (!piece.text && !piece.dropped) return;
    const atEnd = page.scrollTop + page.clientHeight >= page.scrollHeight - 4;
    const all = page.textContent + (piece.dropped ? `\n[… ${piece.dropped} bytes not kept …]\n` : "") + piece.text;
    page.textContent = all.length > OUTPUT ? `[… onecron logs has the start …]\n${all.slice(-OUTPUT)}` : all;
    if (atEnd) page.scrollTop = page.scrollHeight;
  }
}

/** @returns {Promise<void>} */
export async function refreshJob() {
  const view = shown;
  if (!dialog.open) return;
  try {
    const [why, runs] = await Promise.all([
      get(`${jobPath(view.job)}/why`, { time: view.scheduled }),
      get("runs", { job: view.job, limit: 15 }),
    ]);
    if (view !== shown) return;
    setText("why", why.data.explanation.join("\n"));
    showRuns(runs.data);
    const latest = runs.data.find((/** @type {import("./api.js").Run} */ run) => run.token);
    await followOutput(view, view.scheduled || !latest ? view.token : latest.token);
  } catch (error) {
    setText("notice", /** @type {Error} */ (error).message);
  }
}

/**
 * @param {string} action
 * @returns {Promise<void>}
 */
export async function act(action) {
  const { job } = shown;
  if (["run", "kill"].includes(action) && !confirm(`${action === "run" ? "Run" : "Kill"} ${job} now?`)) return;
  try {
    await post(`${jobPath(job)}/${action}`);
    if (!dialog.open || shown.job !== job) return;
    openJob({ job });
    setText("notice", `Done: ${action}.`);
  } catch (error) {
    setText("notice", /** @type {Error} */ (error).message);
  }
}
