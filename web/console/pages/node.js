// One node: its use, its jobs, and draining it.

import { cluster } from "../cluster.js";
import { h } from "../lib/dom.js";
import { fullTime, memory, number } from "../lib/format.js";
import { address } from "../lib/route.js";
import { read } from "../net/api.js";
import { ask, perform } from "../ui/actions.js";
import { icon } from "../ui/icons.js";
import { JOB_COLUMNS, jobTable, when } from "../ui/jobs.js";
import { backLink, banner, card, facts, heading, moreLink } from "../ui/layout.js";
import { gresMeter, meter } from "../ui/meter.js";
import { empty } from "../ui/placeholders.js";
import { RUNNING, badge } from "../ui/states.js";

const MOST_JOBS = 50;
const back = backLink("Nodes", address("nodes"));

/** @type {import("../screen.js").Page<[Api.Node, Api.Jobs]>} */
export const nodePage = {
  title: ({ item }) => `Node ${item}`,
  events: /^(job|node|reservations)_/,
  showsStatus: true,
  load: ({ item }, signal) =>
    Promise.all([
      read(`/nodes/${encodeURIComponent(item)}`, signal),
      read("/jobs", signal, { node: item, state: RUNNING, limit: MOST_JOBS }),
    ]),
  frame: (placeholder, { item }) => [back, heading(item), placeholder],
  view([node, { jobs, total }]) {
    const meters = [
      meter({ name: "CPUs", total: node.cpus, used: node.allocated_cpus }),
      meter({ name: "Memory", total: node.memory, used: node.allocated_memory }, memory),
      node.gres.map(gresMeter),
    ];
    const more = total > jobs.length && moreLink(`All ${number(total)}`, address("jobs", "", { node: node.name }));
    const list = jobs.length
      ? jobTable(jobs, [JOB_COLUMNS.job, JOB_COLUMNS.size, JOB_COLUMNS.time])
      : empty("queue", node.jobs ? "Its jobs are private" : "No job runs here");
    const origin = [
      node.reason_by && ` by ${node.reason_by}`,
      node.reason_since ? [" ", when(node.reason_since)] : null,
    ];
    return [
      back,
      heading(node.name, badge(node.state), cluster.session?.administrator && actions(node)),
      node.reason && banner("warn", node.reason, h("span.faint", "set", origin)),
      h(
        "div.columns",
        h("div.stack", card("In use", null, h("div.meters", meters)), card("Jobs", more, list)),
        card("Details", null, facts(description(node))),
      ),
    ];
  },
};

/** @param {Api.Node} node */
function actions({ name, state, flags }) {
  const path = `/nodes/${encodeURIComponent(name)}`;
  const drain = async () => {
    const text = "Its jobs run to their end, and no new one starts there.";
    const reason = await ask({ title: `Drain ${name}?`, text, field: "Reason", yes: "Drain node", no: "Leave it" });
    if (reason !== null) await perform(`Draining ${name}.`, "PATCH", path, { state: "drain", reason });
  };
  const resume = () => perform(`Resumed ${name}.`, "PATCH", path, { state: "resume" });
  return flags.includes("drain") || state === "down"
    ? h("button.button", { onclick: resume }, icon("play"), "Resume")
    : state !== "future" && h("button.button", { onclick: drain }, icon("barred"), "Drain");
}

/** @param {Api.Node} node */
const description = (node) => ({
  Partitions: node.partitions.join(", "),
  Features: node.features.join(", "),
  Flags: node.flags.join(", "),
  Load: node.load !== null && number(node.load),
  "Free memory": node.free_memory !== null && memory(node.free_memory),
  Booted: node.booted ? fullTime(node.booted) : null,
  Agent: node.version,
});
