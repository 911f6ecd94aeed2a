// What `muster why` says of a job, with links to the other jobs in it.

import { h } from "../lib/dom.js";
import { counted, duration, memory, number } from "../lib/format.js";
import { jobAddress, when } from "./jobs.js";
import { card, prose, table } from "./layout.js";
import { meter } from "./meter.js";
import { badge } from "./states.js";

/** @typedef {import("./layout.js").Column<Api.OtherJob>} Column */

/** The sentences that the tables of other jobs say again. */
const TABULATED = /^job \S+ of .* (holds|is ahead of it) |^the rest is held by |^\d+ more jobs? \w+ ahead of it$/;

/** @param {string} sentence */
const capitalised = (sentence) => prose(sentence.replace(/^./, (letter) => letter.toUpperCase()));

/** @param {string} tres As in `cpu` or `license/ansys` @param {number} amount */
function quantity(tres, amount) {
  if (tres === "mem") return `${memory(amount)} of memory`;
  const [kind, name] = tres.split("/");
  return name ? `${number(amount)} ${name}` : counted(amount, kind === "cpu" ? "CPU" : kind);
}

/** @param {Api.Why} why */
export function explanation({ sentences: [first, ...details], ...why }) {
  const rest = details.filter((sentence) => !TABULATED.test(sentence));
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
    cell: ({ tres, amount }) => tres && quantity(tres, amount),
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
  return meter({ name: `Needs ${quantity(tres, needed)}`, total, used: total - free }, text);
}

/** @param {string} title @param {Api.OtherJob[]} jobs @param {number} count @param {Column} column @param {string} time */
function others(title, jobs, count, column, time) {
  /** @type {Column[]} */
  const columns = [
    { name: "Job", cell: (job) => h("a", { href: jobAddress(job) }, job.label) },
    { name: "User", cell: (job) => h("div.line", job.user) },
    { name: "Partition", kind: "wide", cell: (job) => job.partition },
    column,
    { name: time, kind: "number", cell: (job) => (job.time ? when(job.time) : "–") },
  ];
  const shown = new Set(jobs.map(({ id }) => id)).size;
  const size = h("small", shown > 0 && shown < count && `${shown} of `, counted(count, "job"));
  const list = jobs.length > 0 && table(columns, jobs, (job) => job.id);
  // Where jobs are private, only their number is known.
  return count > 0 && card(title, size, list);
}

/** @type {import("./layout.js").Column<Api.Step>[]} */
const STEP_COLUMNS = [
  { name: "Step", kind: "grow", cell: ({ id, name }) => h("div.line", id, name !== id && h("bdi.faint", ` ${name}`)) },
  { name: "State", cell: (step) => badge(step.state) },
  { name: "Exit", kind: "number", cell: (step) => step.exit_code },

  { name: "CPU time", kind: "number wide", cell: (step) => step.cpu_seconds !== null && duration(step.cpu_seconds) },
  { name: "Peak memory", kind: "number wide", cell: (step) => step.peak_memory !== null && memory(step.peak_memory) },
  { name: "Ran", kind: "number", cell: ({ started, ended }) => started && ended && duration(ended - started) },
];
