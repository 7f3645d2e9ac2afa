// The two choices that the browser remembers: light or dark, and the time zone of what is shown.

import { byId, make, update } from "./dom.js";

const OWN_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;

/** @returns {?string} `null` for the cluster's zone. */
export function chosenZone() {
  return localStorage.getItem("onecron-zone") || null;
}

/**
 * @param {string} clusterZone
 * @returns {void}
 */
export function offerZones(clusterZone) {
  const chosen = chosenZone() || clusterZone;
  const zones = Array.from(new Set([clusterZone, OWN_ZONE, "UTC", chosen]));
  const options = zones.map((zone) => make("option", { value: zone === clusterZone ? "" : zone, selected: zone === chosen }, zone));
  update(byId("zone"), options);
}

/**
 * @param {() => void} refresh
 * @returns {void}
 */
export function connectSettings(refresh) {
  const zone = /** @type {HTMLSelectElement} */ (byId("zone"));
  zone.addEventListener("change", () => {
    localStorage.setItem("onecron-zone", zone.value);
    refresh();
  });

  const root = document.documentElement;
  root.className = localStorage.getItem("onecron-theme") || "";
  byId("theme").addEventListener("click", () => {
    const isDark = root.className ? root.className === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    root.className = isDark ? "light" : "dark";
    localStorage.setItem("onecron-theme", root.className);
  });
}
