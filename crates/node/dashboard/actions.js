// What an operator can do to a job. Each is asked about first, in a dialog that names the job.

import { inWords, jobPath, send } from "./api.js";
import { byId, make, setText } from "./dom.js";
import { clock } from "./time.js";

/**
 * `request` makes a path and a body of what was filled in, and `done` a sentence of how many things were touched.
 * @typedef {{name: string, label: string, value?: string, required?: boolean, type?: string}} Field
 * @typedef {{title: string, text: string, button: string, fields: Field[], done: (count: number) => string,
 *   request: (values: Record<string, string>) => [string, object], showsItsRun?: boolean}} Question
 */

/**
 * By the words on their buttons.
 * @param {import("./api.js").Detail} detail
 * @param {import("./api.js").Why} why The firing that the page shows.
 * @returns {Record<string, Question>}
 */
export function questionsAbout({ job, params }, { scheduled, verdict, chain }) {
  const path = jobPath(job.name);
  /** @type {Record<string, Question>} */
  const all = {};

  if (scheduled && !["running", "unreachable", "waiting", "upcoming", "none"].includes(verdict)) {
    const follows = chain.some((step) => step.job === job.name && step.after.length);
    const force = { name: "force", type: "checkbox", label: "Even if a job that it follows has not succeeded" };
    all["Rerun this firing"] = {
      title: `Rerun ${job.name}?`,
      text: `The firing of ${clock(scheduled)} runs again, with its own date.${chain.length ? " Then the jobs that follow it run." : ""}`,
      button: "Rerun",
      fields: follows ? [force] : [],
      request: (values) => [`${path}/rerun`, { time: scheduled, force: "force" in values }],
      done: () => `${job.name} is run again.`,
      showsItsRun: true,
    };
  }

  all["Run now"] = {
    title: `Run ${job.name} now?`,
    text: "This is an extra run. The schedule stays as it is.",
    button: "Run",
    fields: params.map((param) => ({ name: param.name, label: param.name, value: param.default || "", required: param.default === null })),
    request: (values) => [`${path}/run`, { params: values }],
    done: () => `${job.name} has been asked to run.`,
    showsItsRun: true,
  };

  if (job.paused) {
    all["Resume"] = {
      title: `Resume ${job.name}?`,
      text: "The firings that were skipped in the pause are not made up for.",
      button: "Resume",
      fields: [],
      request: () => [`${path}/resume`, {}],
      done: (count) => (count ? `The job's own pause has ended.` : "Nothing has changed: the job is paused with its file, its team or all jobs."),
    };
  } else {
    all["Pause"] = {
      title: `Pause ${job.name}?`,
      text: "Its firings are skipped until it is resumed. A run that is going goes on.",
      button: "Pause",
      fields: [
        { name: "reason", label: "Reason (optional)" },
        { name: "for", label: "Resume by itself after (optional, such as 2h)" },
      ],
      request: (values) => ["freeze", { job: job.name, reason: values.reason || null, for: values.for || null }],
      done: () => `${job.name} is paused.`,
    };
  }

  if (job.running || verdict === "waiting") {
    all["Kill"] = {
      title: `Kill ${job.name}?`,
      text: "Its runs are stopped, and those that wait to start are dropped.",
      button: "Kill",
      fields: [],
      request: () => [`${path}/kill`, {}],
      done: (count) => (count ? `${job.name} has been told to stop.` : `${job.name} was not running.`),
    };
  }
  return all;
}

/**
 * @param {Question} question
 * @param {(scheduled: ?string) => void} afterwards Is given the firing that was started, if the page should show it.
 * @returns {void}
 */
export function ask(question, afterwards) {
  const dialog = /** @type {HTMLDialogElement} */ (byId("question"));
  const fields = question.fields.map(({ name, label, value, required, type }) =>
    make("label", type || "", label, make("input", { name, type: type || "text", value: value || false, required: Boolean(required) })),
  );
  const cancel = make("button", { type: "button", autofocus: !fields.length }, "Cancel");
  const confirm = /** @type {HTMLButtonElement} */ (make("button", "primary", question.button));
  const form = /** @type {HTMLFormElement} */ (
    make(
      "form",
      "",
      make("h2", { id: "question-title" }, question.title),
      make("p", "", question.text),
      ...fields,
      make("p", { id: "question-error", class: "error", role: "alert" }),
      make("div", "buttons", cancel, confirm),
    )
  );

  // If an answer is lost and the button is pressed again, the job must not run a second time.
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  // By the time of the answer, the question may have been closed, and another one asked.
  const isStillAsked = () => form.isConnected && dialog.open;

  cancel.addEventListener("click", () => dialog.close());
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const [path, body] = question.request(/** @type {Record<string, string>} */ (Object.fromEntries(new FormData(form))));
    confirm.disabled = true;
    try {
      const { data, warning } = await send("POST", `v1/${path}`, { body, key });
      if (isStillAsked()) {
        dialog.close();
        afterwards(question.showsItsRun ? data.scheduled : null);
      }
      setText("notice", `${question.done(data.count)}${warning ? ` Note: ${warning}.` : ""}`);
    } catch (error) {
      if (isStillAsked()) setText("question-error", inWords(error));
      else setText("notice", `"${question.title}" was not confirmed by the cluster: ${inWords(error)}`);
      confirm.disabled = false;
    }
  });
  dialog.replaceChildren(form);
  dialog.showModal();
}
