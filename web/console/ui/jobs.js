// Jobs in lists.

import { h } from "../lib/dom.js";
import { amounts, counted, duration, fullTime, relative } from "../lib/format.js";
import { address } from "../lib/route.js";
import { stacked, table } from "./layout.js";
import { bar } from "./meter.js";
import { WAITING, jobBadge } from "./states.js";

/** @typedef {import("./layout.js").Column<Api.Job>} Column */

/** One task may have its array's id, and a change to that id is to every task. @param {{ id: number, label: string }} job */
export const jobTarget = ({ id, label }) => (/^\d+([_+]\d+)?$/.test(label) ? label : String(id));

/** @param {{ id: number, label: string }} job */
export const jobAddress = (job) => address("jobs", jobTarget(job));

/** @param {number} at */
export const when = (at) => h("span", { title: fullTime(at) }, relative(at));

/** @param {Api.Job} job */
export const extras = (job) => amounts([...job.gres, ...job.licenses]);

/** @param {Api.Job} job */
function time(job) {
  const limit = job.time_limit === null ? "no limit" : duration(job.time_limit);
  if (job.ended)
    return stacked(job.started ? `ran ${duration(job.elapsed)}` : "never ran", ["ended ", when(job.ended)]);
  if (job.state !== WAITING) {
    const progress = job.time_limit !== null && bar(job.elapsed, job.time_limit);
    return [h("div.line", duration(job.elapsed), h("span.faint", ` / ${limit}`)), progress];
  }
  const start = job.expected_start ? ["starts ", when(job.expected_start)] : ["queued ", when(job.submitted)];
  return stacked(start, job.time_limit === null ? limit : `for ${limit}`);
}

/** @satisfies {Record<string, Column>} */
export const JOB_COLUMNS = {
  job: {
    name: "Job",
    kind: "grow",
    cell: (job) =>
      stacked(
        h("a.job", { href: jobAddress(job), title: job.name }, h("span.id", job.label), " ", h("bdi", job.name)),
        [job.user, job.account && ` · ${job.account}`, job.count > 1 && ` · ${counted(job.count, "task")}`],
      ),
  },
  state: {
    name: "State",
    cell: (job) => stacked(jobBadge(job), job.state === WAITING && job.reason),
  },
  place: {
    name: "Where",
    kind: "wide",
    cell: (job) => stacked(job.partition, job.nodes ?? (job.planned_nodes && `planned on ${job.planned_nodes}`)),
  },
  size: {
    name: "Size",
    kind: "wide",
    cell: (job) =>
      stacked([counted(job.cpus, "CPU"), job.node_count > 1 && ` on ${counted(job.node_count, "node")}`], extras(job)),
  },
  time: { name: "Time", kind: "time", cell: time },
};

/** @param {Api.Job[]} jobs @param {Column[]} columns */
export const jobTable = (jobs, columns) => table(columns, jobs, (job) => job.id);
