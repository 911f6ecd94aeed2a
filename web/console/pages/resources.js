// Licenses, GPUs and other GRES. Only the chosen one's jobs are read, since each list is a pass over the queue.

import { h } from "../lib/dom.js";
import { amounts, counted, number } from "../lib/format.js";
import { address } from "../lib/route.js";
import { read, unlessPrivate } from "../net/api.js";
import { JOB_COLUMNS, jobTable } from "../ui/jobs.js";
import { card, heading, moreLink, stacked } from "../ui/layout.js";
import { gresMeter, licenseMeter } from "../ui/meter.js";
import { empty } from "../ui/placeholders.js";
import { RUNNING, WAITING } from "../ui/states.js";

/** @typedef {{ kind: "license" | "gres", name: string }} Resource */

const MOST_JOBS = 15;

/** @param {import("../lib/route.js").Route} route @param {AbortSignal} signal */
async function load({ options }, signal) {
  const [{ licenses }, totals] = await Promise.all([read("/licenses", signal), unlessPrivate(read("/gres", signal))]);
  const all = [
    ...[...Map.groupBy(totals?.gres ?? [], (gres) => gres.name)].map(([name, types]) => ({
      kind: /** @type {const} */ ("gres"),
      name,
      meters: types.map(gresMeter),
    })),
    ...licenses.map((license) => ({
      kind: /** @type {const} */ ("license"),
      name: license.name,
      meters: [licenseMeter(license)],
    })),
  ];
  const chosen = all.find(({ kind, name }) => options[kind] === name) ?? all.at(0);
  if (!chosen) return { isPrivate: !totals };
  const jobs = (/** @type {string} */ state) =>
    read("/jobs", signal, { [chosen.kind]: chosen.name, state, limit: MOST_JOBS });
  const [holders, waiters] = await Promise.all([jobs(RUNNING), jobs(WAITING)]);
  return { isPrivate: !totals, all, chosen, holders, waiters };
}

const top = heading("Resources", "GPUs and licenses, who holds them, and who waits");

/** @type {import("../screen.js").Page<Awaited<ReturnType<typeof load>>>} */
export const resourcesPage = {
  title: () => "Resources",
  events: /^(job|node|licenses|reservations)_/,
  load,
  frame: (placeholder) => [top, placeholder],
  view({ isPrivate, all, chosen, holders, waiters }) {
    const privacy = isPrivate && "GPUs are not shown, because nodes are private.";
    if (!chosen) {
      const advice = [h("code", "Licenses="), " and ", h("code", "Gres="), " in slurm.conf declare them."];
      return [
        top,
        h("div.card", empty("resources", isPrivate ? "No licenses" : "No GPUs or licenses", privacy || advice)),
      ];
    }
    const links = all.map((one) => {
      const href = address("resources", "", { [one.kind]: one.name });
      const kind = h("small.kind", one.kind === "license" ? "License" : one.name === "gpu" ? "GPUs" : "GRES");
      return h("a.card.resource", { key: href, href, "aria-current": one === chosen && "true" }, kind, one.meters);
    });
    const lists = [jobList("Holding", chosen, holders, "running"), jobList("Waiting for", chosen, waiters, "waiting")];
    return [
      top,
      h("div.columns.reversed", h("div.stack.resources", links, privacy && h("small", privacy)), h("div.stack", lists)),
    ];
  },
};

/** @param {string} verb @param {Resource} resource @param {Api.Jobs} page @param {string} show */
function jobList(verb, { kind, name }, { jobs, total }, show) {
  /** @type {import("../ui/jobs.js").Column} */
  const amount = {
    name: show === "running" ? "Holds" : "Needs",
    cell: (job) => {
      const own = (kind === "gres" ? job.gres : job.licenses).filter((one) => one.name === name);
      return stacked(h("strong", amounts(own)), job.state === WAITING ? job.reason : job.nodes);
    },
  };
  const size =
    total > jobs.length
      ? moreLink(`All ${number(total)}`, address("jobs", "", { [kind]: name, show }))
      : h("small", counted(total, "job"));
  const list = jobs.length
    ? jobTable(jobs, [JOB_COLUMNS.job, amount, JOB_COLUMNS.time])
    : empty("check", `No job is ${verb.toLowerCase()} ${name}`);
  return card(`${verb} ${name}`, size, list);
}
