// Deciding when the page is drawn again: after the cluster's events, and no more often than the node can bear.

/** The least rest between two refreshes. After a slow one it is four times as long as that took. */
const REST_MS = 1000;

/** A job becomes overdue by the clock alone, with no event. */
const QUIET_MS = 60e3;

const RETRY_MS = 3000;

/** Past so many events between two refreshes, the stream is closed until the next. They would add nothing. */
const FLOOD = 200;

export class Refresher {
  /** @param {(isWanted: () => boolean) => Promise<"drawn" | "failed" | "signed out">} draw */
  constructor(draw) {
    this.draw = draw;
    /** @type {?EventSource} */
    this.stream = null;
    this.events = 0;
    this.turn = 0;
    this.isDrawing = false;
    this.restUntil = 0;
    this.timer = 0;
  }

  /**
   * Draws the page at once. An earlier refresh that is still waiting for answers is dropped.
   * @returns {Promise<void>}
   */
  async now() {
    clearTimeout(this.timer);
    this.turn += 1;
    const [turn, began, address] = [this.turn, performance.now(), location.hash];
    this.events = 0;
    this.isDrawing = true;
    const result = await this.draw(() => turn === this.turn);
    if (turn !== this.turn) return;

    this.isDrawing = false;
    this.restUntil = performance.now() + Math.max(REST_MS, 4 * (performance.now() - began));
    if (result === "signed out") return this.stopListening();
    if (result === "failed") return this.after(RETRY_MS);

    // A browser has only six connections to a host, so a tab that nobody looks at must not keep one. Its title
    // still counts the jobs in trouble.
    if (document.hidden) this.stopListening();
    else this.listen();
    const isBehind = this.events > 0 || address !== location.hash;
    this.after(isBehind ? this.restUntil - performance.now() : QUIET_MS);
  }

  /**
   * @param {number} ms
   * @returns {void}
   */
  after(ms) {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.now(), ms);
  }

  /** @returns {void} */
  listen() {
    if (this.stream) return;
    this.stream = new EventSource("v1/events");
    // Something may have happened before the stream was open, or while it is broken.
    for (const kind of ["open", "error", "started", "ended", "jobs", "nodes", "reset"]) {
      this.stream.addEventListener(kind, () => {
        this.events += 1;
        if (kind === "error" || this.events > FLOOD) this.stopListening();
        if (this.events === 1 && !this.isDrawing) this.after(this.restUntil - performance.now());
      });
    }
  }

  /** @returns {void} */
  stopListening() {
    if (this.stream) this.stream.close();
    this.stream = null;
  }
}
