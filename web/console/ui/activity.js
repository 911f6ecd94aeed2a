// The latest events, in words.

import { h } from "../lib/dom.js";
import { spoken, timeOfDay } from "../lib/format.js";
import { address } from "../lib/route.js";
import { icon } from "./icons.js";
import { jobAddress } from "./jobs.js";
import { empty } from "./placeholders.js";
import { look } from "./states.js";

/** @type {Record<string, [tone: string, symbol: import("./icons.js").IconName]>} */
const LOOKS = {
  job_submitted: ["plain", "plus"],
  job_started: ["busy", "play"],
  job_resumed: ["busy", "play"],
  job_suspended: ["warn", "pause"],
  job_ending: ["plain", "again"],
  job_requeued: ["warn", "again"],
  node_changed: ["plain", "nodes"],
  gap: ["warn", "alert"],
};

/** @param {Api.Event} event */
function entry({ cursor, kind, time, job, node }) {
  const ending = job && kind === "job_finished" && look(job.state);
  const [tone, symbol] = ending ? [ending.tone, ending.symbol] : (LOOKS[kind] ?? ["plain", "pencil"]);
  const subject = job
    ? h("a.job.line", { href: jobAddress(job) }, h("span.id", job.label), " ", h("bdi", job.name))
    : node
      ? h("a.line", { href: address("nodes", node) }, node)
      : h("span.line", kind === "gap" ? "Some events were missed" : spoken(kind));
  const verb = ending ? ending.name.toLowerCase() : (job || node) && kind.split("_")[1];
  const mark = h("span.mark", { "data-tone": tone }, icon(symbol));
  return h("li", { key: cursor }, mark, subject, h("span.faint", verb), h("time", timeOfDay(time)));
}

/** @param {Api.Event[]} events */
export const activity = (events) =>
  events.length
    ? h("ol.activity", events.map(entry))
    : empty("clock", "All quiet", "Jobs and nodes appear here as they change.");
