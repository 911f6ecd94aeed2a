// The event stream, followed from one replica to the next. EventSource cannot send a token, so this reads it itself.

import { Failure, pause, send } from "./api.js";
import { abandon, candidates } from "./replicas.js";

/** A replica sends something every two seconds. */
const SILENCE_MS = 7000;
/** An election is over sooner, so until then the console only says that it is reconnecting. */
const GRACE_MS = 5000;
const LONGEST_PAUSE_MS = 5000;
/** A new stream begins with these, less those that the caller may not see. */
const RECENT_EVENTS = 50;

/**
 * @typedef {object} Connection
 * @property {"connecting" | "live" | "reconnecting" | "no-quorum" | "refused" | "offline"} state
 * @property {string} [base] Of the replica, while it is live
 * @property {string} [cause] Of a refusal
 */

export class EventStream {
  #cursor = "";
  #following = new AbortController();
  #onEvent;
  #onConnection;

  /** @param {(event: Api.Event) => void} onEvent @param {(connection: Connection) => void} onConnection */
  constructor(onEvent, onConnection) {
    this.#onEvent = onEvent;
    this.#onConnection = onConnection;
  }

  /** It goes on from the last event seen. */
  async start() {
    this.stop();
    const { signal } = (this.#following = new AbortController());
    this.#onConnection({ state: "connecting" });
    let lostAt = performance.now();
    while (!signal.aborted) {
      /** @type {Connection} */
      let trouble = { state: "offline" };
      for (const base of candidates()) {
        const { wasLive, failure } = await this.#follow(base, signal);
        if (signal.aborted) return;
        if (failure) trouble = { state: failure.status === 503 ? "no-quorum" : "refused", cause: failure.message };
        if (wasLive) {
          lostAt = performance.now();
          this.#onConnection({ state: "reconnecting" });
        }
      }
      const lostFor = performance.now() - lostAt;
      if (lostFor > GRACE_MS) this.#onConnection(trouble);
      await pause(Math.min(250 + lostFor / 4, LONGEST_PAUSE_MS));
    }
  }

  stop() {
    this.#following.abort();
  }

  /** Stops, and drops the cursor. */
  reset() {
    this.stop();
    this.#cursor = "";
  }

  /** Returns when this replica's stream has ended. @param {string} base @param {AbortSignal} signal */
  async #follow(base, signal) {
    const watch = () => setTimeout(abandon, SILENCE_MS, base);
    let [watchdog, wasLive] = [watch(), false];
    let failure;
    try {
      const start = this.#cursor ? `after=${this.#cursor}` : `recent=${RECENT_EVENTS}`;
      const response = await send(base, `/events?${start}`, { signal });
      for await (const events of pieces(response)) {
        clearTimeout(watchdog);
        watchdog = watch();
        if (!wasLive) this.#onConnection({ state: "live", base });
        wasLive = true;
        for (const event of events) {
          this.#cursor = event.cursor;
          if (event.kind !== "cursor") this.#onEvent(event);
        }
      }
    } catch (error) {
      if (error instanceof Failure) failure = error;
      // A cluster that was restored from a backup may not have come as far as the cursor.
      if (failure?.isRefusal) this.#cursor = "";
    }
    clearTimeout(watchdog);
    return { wasLive, failure };
  }
}

/** A message's data repeats its id and its kind. @param {Response} response @returns {AsyncGenerator<Api.Event[]>} */
async function* pieces(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (unfinished + piece.value).split("\n");
    unfinished = lines.pop() ?? "";
    yield lines.filter((line) => line.startsWith("data:")).map((line) => JSON.parse(line.slice("data:".length)));
  }
}
