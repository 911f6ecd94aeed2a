// What is known whichever page is open: the caller, the replicas, the connection and the latest events.

import { now } from "./lib/clock.js";
import { Refresher } from "./lib/refresher.js";
import { read } from "./net/api.js";
import { EventStream } from "./net/events.js";
import { learn } from "./net/replicas.js";

/** No event tells of a follower's death. */
const STATUS_GAP_MS = 5000;
const KEPT_EVENTS = 12;

class Cluster {
  /** @type {Api.Session | null} */
  session = null;
  /** @type {Api.Status | null} */
  status = null;
  /** @type {import("./net/events.js").Connection} */
  connection = { state: "connecting" };
  /** When the stream was lost, while it is. */
  lostAt = 0;
  /** The newest first. @type {Api.Event[]} */
  events = [];

  onChange = () => {};
  /** @type {(kind: string) => void} */
  onEvent = () => {};
  onRecovery = () => {};

  #poll = new Refresher((signal) => this.#readStatus(signal), STATUS_GAP_MS);
  #stream = new EventStream(
    (event) => this.#noteEvent(event),
    (connection) => this.#noteConnection(connection),
  );

  follow() {
    this.#poll.restart();
    this.#stream.start();
  }

  pause() {
    this.#poll.stop();
    this.#stream.stop();
  }

  /** The next token may be another user's. */
  forget() {
    this.#poll.stop();
    this.#stream.reset();
    [this.session, this.status, this.events, this.lostAt] = [null, null, [], 0];
  }

  /** @param {AbortSignal} signal */
  async #readStatus(signal) {
    // Apart, since the status needs no quorum. When either fails the stream does too, and its state says why.
    await Promise.allSettled([
      read("/status", signal).then((status) => {
        this.status = status;
        learn(status.replicas);
        this.onChange();
      }),
      read("/session", signal).then((session) => {
        this.session = session;
        this.onChange();
      }),
    ]);
  }

  /** @param {Api.Event} event */
  #noteEvent(event) {
    // Of those that name nothing, such as the periodic change of usage, the newest says it all.
    const others = this.events.filter(({ kind, job, node }) => job || node || kind !== event.kind);
    this.events = [event, ...others.slice(0, KEPT_EVENTS - 1)];
    if (event.kind === "cluster_changed") this.#poll.noteChange();
    this.onEvent(event.kind);
  }

  /** @param {import("./net/events.js").Connection} connection */
  #noteConnection(connection) {
    this.connection = connection;
    if (connection.state === "live") {
      if (this.lostAt) {
        this.#poll.restart();
        this.onRecovery();
      } else {
        // Something may have happened between the page's read and the stream's start.
        this.onEvent("gap");
      }
      this.lostAt = 0;
    } else if (connection.state !== "connecting") {
      this.lostAt ||= now();
    }
    this.onChange();
  }
}

export const cluster = new Cluster();
