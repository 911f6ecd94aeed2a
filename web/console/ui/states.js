// The states of jobs, nodes and replicas. Each has a word and a shape as well as a colour.

import { h } from "../lib/dom.js";
import { spoken } from "../lib/format.js";
import { icon } from "./icons.js";

/** @typedef {[tone: string, symbol: import("./icons.js").IconName, name?: string]} Look */

export const WAITING = "PENDING";
export const RUNNING = "RUNNING,CONFIGURING,COMPLETING,SUSPENDED";
export const ENDED = "COMPLETED,CANCELLED,FAILED,TIMEOUT,NODE_FAIL,PREEMPTED,DEADLINE,OUT_OF_MEMORY";

/** Any other is a failure. @type {Record<string, Look>} */
const LOOKS = {
  PENDING: ["warn", "clock", "Waiting"],
  HELD: ["plain", "pause"],
  RUNNING: ["busy", "play"],
  CONFIGURING: ["busy", "again"],
  COMPLETING: ["busy", "again"],
  SUSPENDED: ["warn", "pause"],
  COMPLETED: ["good", "check"],
  CANCELLED: ["plain", "barred"],
  PREEMPTED: ["warn", "barred"],

  idle: ["good", "ring"],
  mixed: ["busy", "half"],
  allocated: ["busy", "full"],
  draining: ["warn", "pause"],
  drained: ["warn", "barred"],
  down: ["bad", "cross"],
  silent: ["bad", "alert"],
  rebooting: ["plain", "again"],
  powering_up: ["plain", "again"],
  powered_down: ["plain", "power"],
  future: ["plain", "clock"],

  leader: ["busy", "star"],
  follower: ["good", "check"],
  candidate: ["warn", "again"],
  learner: ["plain", "again"],
  waiting: ["warn", "clock"],
};

/** @param {string} state */
export function look(state) {
  const [tone, symbol, name = spoken(state)] = LOOKS[state] ?? ["bad", "cross"];
  return { tone, symbol, name };
}

/** @param {string} state */
const rank = (state) => Object.keys(LOOKS).indexOf(state);

/** The order of states in a legend. @param {string} a @param {string} b */
export const byOrder = (a, b) => rank(a) - rank(b);

/** @param {string} state */
export function badge(state) {
  const { tone, symbol, name } = look(state);
  return h("span.badge", { "data-tone": tone }, icon(symbol), name);
}

/** @param {Api.Job} job */
export const jobBadge = (job) => badge(job.state === WAITING && job.held ? "HELD" : job.state);

/** It takes jobs, or is switched on for them. @param {Api.Node} node */
export const isInService = (node) => ["idle", "mixed", "allocated", "powered_down", "powering_up"].includes(node.state);
