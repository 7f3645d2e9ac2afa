// Signing in to a shared dashboard, and out again. The API token is sent once, and the page does not keep it.

import { inWords, send } from "./api.js";
import { byId, setText } from "./dom.js";

const token = /** @type {HTMLInputElement} */ (byId("token"));

/**
 * @param {?import("./api.js").Caller} caller `null` if nobody is signed in.
 * @returns {void}
 */
export function showCaller(caller) {
  document.body.className = caller ? "" : "signed-out";
  byId("sign-in").hidden = Boolean(caller);
  byId("sign-out").hidden = !caller || !caller.signed_in;

  if (!caller) {
    byId("page").replaceChildren();
    ["caller", "warning", "notice"].forEach((id) => setText(id, ""));
    document.title = "Sign in · onecron";
    token.focus();
  } else if (caller.scopes.includes("operate")) {
    setText("caller", `What you do here is recorded as done by ${caller.name}.`);
  } else {
    setText("caller", `You are ${caller.name}, and may only look.`);
  }
}

/**
 * @param {() => void} refresh
 * @returns {void}
 */
export function connectSession(refresh) {
  byId("sign-in").addEventListener("submit", async (event) => {
    event.preventDefault();
    const given = token.value.trim();
    token.value = "";
    try {
      await send("POST", "session", { token: given });
      setText("refusal", "");
      refresh();
    } catch (error) {
      setText("refusal", inWords(error));
    }
  });

  byId("sign-out").addEventListener("click", async () => {
    try {
      await send("DELETE", "session");
      refresh();
    } catch (error) {
      setText("warning", `You are still signed in: ${inWords(error)}`);
    }
  });
}
