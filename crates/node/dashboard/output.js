// A run's output, as it comes.

import { get, inWords, jobPath } from "./api.js";
import { make, visible } from "./dom.js";

/** Characters that the page keeps. */
const KEPT = 300e3;

/** Output has no events, so a run that is going is asked again after this long. */
const PAUSE_MS = 700;

/** The slots that are being filled, or are full. */
const followed = new WeakSet();

/**
 * Starts to fill a slot, and goes on until the run has ended or the slot has left the page.
 * @param {HTMLElement} slot
 * @param {string} job
 * @param {number} token
 * @returns {Promise<void>}
 */
export async function showOutput(slot, job, token) {
  if (followed.has(slot)) return;
  followed.add(slot);
  const screen = make("pre", { id: "output", class: "output", tabindex: 0, "aria-label": "Output" });
  const remark = make("p", "quiet");
  slot.replaceChildren(screen, remark);

  follow(screen, remark, job, token).catch((error) => {
    remark.textContent = visible(inWords(error));
    // The next refresh tries again.
    followed.delete(slot);
  });
}

/**
 * @param {HTMLElement} screen
 * @param {HTMLElement} remark
 * @param {string} job
 * @param {number} token
 * @returns {Promise<void>}
 */
async function follow(screen, remark, job, token) {
  let offset = 0;
  while (screen.isConnected) {
    if (!document.hidden) {
      /** @type {import("./api.js").Output} */
      const piece = (await get(`${jobPath(job)}/output`, { run: token, offset })).data;
      offset = piece.offset;
      append(screen, (piece.dropped ? `\n[… ${piece.dropped} bytes not kept …]\n` : "") + piece.text);

      if (piece.complete) {
        remark.textContent = screen.textContent ? "" : "The run printed nothing, or its output is no longer kept.";
        return;
      }
      remark.textContent = "The run is going. More appears here as it is printed.";
      if (piece.text || piece.dropped) continue;
    }
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  }
}

/**
 * It stays scrolled to the end, unless the reader has moved away from there.
 * @param {HTMLElement} screen
 * @param {string} text
 * @returns {void}
 */
function append(screen, text) {
  if (!text) return;
  const isAtEnd = screen.scrollTop + screen.clientHeight >= screen.scrollHeight - 4;
  screen.append(visible(text));
  const all = screen.textContent || "";
  if (all.length > KEPT) screen.textContent = `[… onecron logs prints the start …]\n${all.slice(-KEPT)}`;
  if (isAtEnd) screen.scrollTop = screen.scrollHeight;
}
