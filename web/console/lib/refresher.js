// Decides when to read again. Events only say that something has changed, so however many come, one read follows.

const SHORTEST_GAP_MS = 1000;
/** What the gap grows to while changes keep coming. */
const BUSY_GAP_MS = 5000;
/** A slow read waits this many times its own length, so a tab takes a small part of a replica's time. */
const REST_FACTOR = 8;
const LONGEST_GAP_MS = 60_000;

export class Refresher {
  #read;
  #quietMs;
  /** @type {AbortController | null} */
  #reading = null;
  #timer = 0;
  #isOn = false;
  #isStale = false;
  /** How many reads in a row had a change for their cause. */
  #streak = 0;
  #ended = 0;
  #restMs = 0;

  /**
   * @param {(signal: AbortSignal) => Promise<void>} read It must not fail
   * @param {number} quietMs The gap without events. Priorities, plans and loads change without any
   */
  constructor(read, quietMs) {
    this.#read = read;
    this.#quietMs = quietMs;
  }

  /** Reads at once, in place of any read that is under way, and carries on until `stop`. */
  async restart() {
    this.#streak = this.#isStale ? this.#streak + 1 : 0;
    this.stop();
    const [reading, began] = [new AbortController(), performance.now()];
    [this.#reading, this.#isOn] = [reading, true];
    await this.#read(reading.signal);
    if (reading.signal.aborted) return;
    [this.#reading, this.#ended] = [null, performance.now()];
    this.#restMs = Math.min((this.#ended - began) * REST_FACTOR, LONGEST_GAP_MS);
    this.#schedule();
  }

  stop() {
    this.#reading?.abort();
    clearTimeout(this.#timer);
    [this.#reading, this.#isOn, this.#isStale] = [null, false, false];
  }

  noteChange() {
    if (!this.#isOn || this.#isStale) return;
    this.#isStale = true;
    if (!this.#reading) this.#schedule();
  }

  #schedule() {
    const afterChange = Math.min(SHORTEST_GAP_MS * 1.25 ** this.#streak, BUSY_GAP_MS);
    // The planner answers a change a moment later, and with no event, so one more read follows the last.
    const gap = this.#isStale ? afterChange : this.#streak ? 2 * afterChange : this.#quietMs;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.restart(), this.#ended + Math.max(gap, this.#restMs) - performance.now());
  }
}
