// The cluster at a glance.

import { cluster } from "../cluster.js";
import { h } from "../lib/dom.js";
import { counted, memory, number, sum } from "../lib/format.js";
import { address } from "../lib/route.js";
import { read, readAllNodes, unlessPrivate } from "../net/api.js";
import { activity } from "../ui/activity.js";
import { JOB_COLUMNS, jobTable } from "../ui/jobs.js";
import { banner, card, heading, moreLink, prose, stacked } from "../ui/layout.js";
import { MEASURES, cells, swatch } from "../ui/map.js";
import { gresMeter, licenseMeter, meter } from "../ui/meter.js";
import { empty } from "../ui/placeholders.js";
import { RUNNING, WAITING, badge, byOrder, isInService, look } from "../ui/states.js";

/** @import { Child } from "../lib/dom.js" */

const MOST_METERS = 4;
const MOST_CELLS = 600;
const MOST_PLANNED = 1000;
const NEXT_STARTS = 3;

/** @param {unknown} _ @param {AbortSignal} signal */
async function load(_, signal) {
  const count = async (/** @type {import("../net/api.js").Query} */ query) =>
    (await read("/jobs", signal, { ...query, limit: 0 })).total;
  const [running, waiting, planned, nodes, gres, { licenses }] = await Promise.all([
    count({ state: RUNNING }),
    count({ state: WAITING }),
    read("/jobs", signal, { planned: true, limit: MOST_PLANNED }),
    unlessPrivate(readAllNodes(signal)),
    unlessPrivate(read("/gres", signal)),
    read("/licenses", signal),
  ]);
  return { running, waiting, planned, nodes, gres: gres?.gres ?? [], licenses };
}

/** @typedef {Awaited<ReturnType<typeof load>>} Data */

/** @type {import("../screen.js").Page<Data>} */
export const overviewPage = {
  title: () => "Overview",
  events: /^(job|node|licenses|reservations)_/,
  showsStatus: true,
  load,
  view: (data) => [top(), figures(data), columns([use(data), nodeSummary(data.nodes), nextStarts(data.planned)])],
  // The replicas matter most when nothing else can be read.
  frame: (placeholder) => [top(), columns(placeholder)],
};

function top() {
  const alarms = cluster.status?.alarms.map(({ message }) => banner("warn", "Alarm:", prose(message)));
  return [heading("Overview"), alarms];
}

/** @param {Child} main */
const columns = (main) =>
  h("div.columns", h("div.stack", main), h("div.stack", replicas(), card("Activity", null, activity(cluster.events))));

/** @param {Data} data */
function figures({ running, waiting, planned, nodes }) {
  /** @param {string} name @param {string} href @param {Child} value @param {string} note */
  const figure = (name, href, value, note) =>
    h("a.card.figure", { href }, h("span", name), h("b", value), h("small", note));
  const serving = nodes?.filter(isInService).length ?? 0;
  const { replicas = [], leader } = cluster.status ?? {};
  const up = replicas.filter(({ role }) => role !== "unreachable").length;
  const outOf = (/** @type {number} */ part, /** @type {number} */ all) => [
    number(part),
    h("span", ` / ${number(all)}`),
  ];
  return h(
    "div.figures",
    figure(
      "Running jobs",
      address("jobs", "", { show: "running" }),
      number(running),
      nodes ? `on ${counted(nodes.filter((node) => node.jobs).length, "node")}` : "",
    ),
    figure(
      "Waiting jobs",
      address("jobs", "", { show: "waiting" }),
      number(waiting),
      `${number(planned.total)} with a planned start`,
    ),
    nodes
      ? figure(
          "Nodes in service",
          address("nodes"),
          outOf(serving, nodes.length),
          `${number(nodes.length - serving)} out of service`,
        )
      : figure("Nodes in service", address("nodes"), "–", "Nodes are private"),
    figure("Replicas up", address(""), outOf(up, replicas.length), leader ? `${leader} leads` : "No leader"),
  );
}

/** @param {Data} data */
function use({ nodes, gres, licenses }) {
  /** @param {string} name @param {(node: Api.Node) => number} total @param {(node: Api.Node) => number} used */
  const added = (name, total, used, all = nodes?.filter(({ state }) => state !== "future") ?? []) => ({
    name,
    total: sum(all, total),
    used: sum(all, used),
    withheld: sum(all, (node) => (isInService(node) ? 0 : Math.max(total(node) - used(node), 0))),
  });
  const meters = [
    nodes &&
      meter(
        added(
          "CPUs",
          (node) => node.cpus,
          (node) => node.allocated_cpus,
        ),
      ),
    nodes &&
      meter(
        added(
          "Memory",
          (node) => node.memory,
          (node) => node.allocated_memory,
        ),
        memory,
      ),
    gres.slice(0, MOST_METERS).map(gresMeter),
    licenses.slice(0, MOST_METERS).map(licenseMeter),
  ];
  const hasMore = gres.length + licenses.length > 0;
  const more = hasMore && moreLink("Holders and waiters", address("resources"));
  return (nodes || hasMore) && card("In use", more, h("div.meters", meters));
}

/** @param {Api.Node[] | null} nodes */
function nodeSummary(nodes) {
  if (!nodes) return card("Nodes", null, empty("lock", "Nodes are private"));
  const groups = [...Map.groupBy(nodes, (node) => node.state)].sort(([a], [b]) => byOrder(a, b));
  const states = groups.map(([state, { length }]) =>
    h(
      "a",
      { key: state, href: address("nodes", "", { state }) },
      swatch(state),
      look(state).name,
      h("b", number(length)),
    ),
  );
  const map = nodes.length <= MOST_CELLS && cells(nodes, MEASURES[""], nodes.length);
  return card("Nodes", moreLink("Node map", address("nodes")), h("div.body", map, h("div.legend", states)));
}

/** @param {Api.Jobs} planned */
function nextStarts({ jobs, next }) {
  // From a part of the plan, nobody can tell which are first.
  if (next || !jobs.length) return null;
  const first = jobs.toSorted((a, b) => (a.expected_start ?? 0) - (b.expected_start ?? 0)).slice(0, NEXT_STARTS);
  const list = jobTable(first, [JOB_COLUMNS.job, JOB_COLUMNS.size, JOB_COLUMNS.time]);
  return card("Starting next", moreLink("Timeline", address("timeline")), list);
}

function replicas() {
  const rows = cluster.status?.replicas.map(({ name, role, term, applied, version, http }) => {
    const detail = version ? `term ${term} · entry ${number(applied)} · v${version}` : http;
    // Opening it is how a browser comes to accept a replica's self-signed certificate.
    const link = h("a", { href: `${http}/readyz`, target: "_blank" }, h("strong", name));
    return h("li", { key: name }, h("div", stacked(link, detail)), badge(role));
  });
  const isOld = cluster.connection.state === "offline";
  return card("Replicas", isOld && h("small", "as last seen"), h("ul.rows", { "data-old": isOld }, rows));
}
