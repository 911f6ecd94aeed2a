// What `muster why` says of a job, with links to the other jobs in it.

import { h } from "../lib/dom.js";
import { counted, duration, memory, number } from "../lib/format.js";
import { address } from "../lib/route.js";
import { when } from "./jobs.js";
import { card, table } from "./layout.js";
import { meter } from "./meter.js";
import { badge } from "./states.js";

/** @typedef {import("./layout.js").Column<Api.OtherJob>} Column */

/** @param {string} sentence */
const capitalised = (sentence) => sentence.trim().replace(/^./, (letter) => letter.toUpperCase());

/** @param {string} tres As in `cpu` or `license/ansys` */
const tresName = (tres) => ({ cpu: "CPUs", mem: "memory", node: "nodes" })[tres] ?? tres.replace(/^\w+\//, "");

/** @param {Api.Why} why */
export function explanation({ sentences: [first, ...rest], ...why }) {
  const words = [
    h("p.verdict", capitalised(first ?? "")),
    h(
      "ul",
      rest.map((sentence) => h("li", capitalised(sentence))),
    ),
  ];
  /** @type {Column} */
  const held = {
    name: "Holds",
    cell: ({ tres, amount }) => tres && (tres === "mem" ? memory(amount) : `${number(amount)} ${tresName(tres)}`),
  };
  /** @type {Column} */
  const priority = { name: "Priority", kind: "number", cell: (job) => number(job.priority) };
  return [
    card(
      "Why",
      null,
      h("div.body.why", words),
      why.shortages.length > 0 && h("div.meters", why.shortages.map(shortage)),
    ),
    others("Holding what it needs", why.holders, why.holder_count, held, "Ends by"),
    others("Ahead of it", why.ahead, why.ahead_count, priority, "Should start"),
    why.steps.length > 0 &&
      card(
        "Steps",
        null,
        table(STEP_COLUMNS, why.steps, (step) => step.id),
      ),
  ];
}

/** @param {Api.Why["shortages"][number]} shortage */
function shortage({ tres, needed, free, total }) {
  const text = tres === "mem" ? memory : number;
  return meter({ name: `${tresName(tres)}: needs ${text(needed)}`, total, used: total - free }, text);
}

/** @param {string} title @param {Api.OtherJob[]} jobs @param {number} count @param {Column} column @param {string} time */
function others(title, jobs, count, column, time) {
  /** @type {Column[]} */
  const columns = [
    { name: "Job", cell: ({ id }) => h("a", { href: address("jobs", id) }, id) },
    { name: "User", kind: "grow", cell: (job) => h("div.line", job.user) },
    { name: "Partition", kind: "wide", cell: (job) => job.partition },
    column,
    { name: time, kind: "number", cell: (job) => (job.time ? when(job.time) : "–") },
  ];
  const shown = new Set(jobs.map(({ id }) => id)).size;
  const size = h("small", shown < count && `${shown} of `, counted(count, "job"));
  return (
    jobs.length > 0 &&
    card(
      title,
      size,
      table(columns, jobs, (job) => job.id),
    )
  );
}

/** @type {import("./layout.js").Column<Api.Step>[]} */
const STEP_COLUMNS = [
  { name: "Step", kind: "grow", cell: ({ id, name }) => h("div.line", id, name !== id && h("bdi.faint", ` ${name}`)) },
  { name: "State", cell: (step) => badge(step.state) },
  { name: "Exit", kind: "number", cell: (step) => step.exit_code },
  { name: "Ran", kind: "number", cell: ({ started, ended }) => started && ended && duration(ended - started) },
  { name: "CPU time", kind: "number wide", cell: (step) => step.cpu_seconds !== null && duration(step.cpu_seconds) },
  { name: "Peak memory", kind: "number wide", cell: (step) => step.peak_memory !== null && memory(step.peak_memory) },
];
