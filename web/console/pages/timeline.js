// The plan: running jobs, planned starts and reservations, in a row for each node or for each job.

import { now } from "../lib/clock.js";
import { h } from "../lib/dom.js";
import { counted, moment } from "../lib/format.js";
import { expand } from "../lib/hostlist.js";
import { address } from "../lib/route.js";
import { read, unlessPrivate } from "../net/api.js";
import { choice, pageCursor, pager, partitionMenu } from "../ui/controls.js";
import { gantt } from "../ui/gantt.js";
import { extras, jobAddress } from "../ui/jobs.js";
import { heading } from "../ui/layout.js";
import { swatch } from "../ui/map.js";
import { empty } from "../ui/placeholders.js";
import { RUNNING, look } from "../ui/states.js";

/** @import { Row, Span } from "../ui/gantt.js" */
/** @import { Route } from "../lib/route.js" */

const ROWS = 50;
const MOST_JOBS = 2000;
/** @type {Record<string, [name: string, hours: number, hoursPerTick: number]>} */
const RANGES = { "2h": ["2 h", 2, 0.25], "": ["12 h", 12, 1], "2d": ["2 days", 48, 6], "7d": ["Week", 168, 24] };

/** @param {Route} route @param {AbortSignal} signal */
async function load(route, signal) {
  const [{ partition, rows }, after] = [route.options, pageCursor(route)];
  // Where nodes are private, the rows are jobs.
  const nodes = rows === "jobs" ? null : await unlessPrivate(read("/nodes", signal, { partition, after, limit: ROWS }));
  const wanted = nodes
    ? { node: nodes.nodes.map(({ name }) => name).join(), limit: MOST_JOBS }
    : { partition, after, limit: ROWS };
  const [running, planned, reservations, partitions] = await Promise.all([
    read("/jobs", signal, { ...wanted, state: RUNNING }),
    read("/jobs", signal, { planned: true, partition: nodes ? null : partition, limit: MOST_JOBS }),
    unlessPrivate(read("/reservations", signal)),
    unlessPrivate(read("/partitions", signal)),
  ]);
  return {
    nodes,
    running,
    planned,
    reservations: reservations?.reservations ?? [],
    partitions: partitions?.partitions.filter(({ hidden }) => !hidden).map(({ name }) => name) ?? [],
  };
}

/** @typedef {Awaited<ReturnType<typeof load>>} Data */

/** @type {import("../screen.js").Page<Data>} */
export const timelinePage = {
  title: () => "Timeline",
  events: /^(job|node|licenses|reservations|cluster)_/,
  load,
  frame: (placeholder) => [heading("Timeline"), placeholder],
  view(data, route) {
    const { nodes, running, planned } = data;
    const range = route.options.range ?? "";
    const [, hours, hoursPerTick] = RANGES[range] ?? RANGES[""];
    const rows = nodes ? nodeRows(data, nodes.nodes) : jobRows(data, !pageCursor(route));
    const isCut = planned.next || (nodes && running.next);
    const keys = [
      ["running", "Running, to its limit"],
      ["planned", "Planned"],
      ["reserved", "Reservation"],
    ];
    return [
      heading("Timeline", "What runs, and what the planner has lined up. Jobs that end early bring the plan forward."),
      h(
        "div.toolbar",
        choice("Rows", "rows", nodes ? "" : "jobs", [
          ["", "By node"],
          ["jobs", "By job"],
        ]),
        choice(
          "Range",
          "range",
          range,
          Object.entries(RANGES).map(([value, [name]]) => [value, name]),
        ),
        partitionMenu(route, data.partitions),
        h(
          "div.legend",
          keys.map(([kind, name]) => h("span", h("span.span", { "data-kind": kind }), name)),
        ),
      ),
      h(
        "div.card",
        rows.length
          ? gantt(rows, hours * 3600, hoursPerTick * 3600)
          : empty("timeline", "Nothing runs, and nothing is planned"),
        isCut && h("footer.pager", `Only the first ${counted(MOST_JOBS, "job")} are drawn.`),
        nodes ? pager(route, ROWS, nodes.nodes.length, nodes) : pager(route, ROWS, running.jobs.length, running),
      ),
    ];
  },
};

/** @param {Api.Job} job */
const summary = (job) => [job.user, counted(job.cpus, "CPU"), extras(job)].filter(Boolean).join(", ");

/** @param {Api.Job} job @param {"running" | "planned"} kind @returns {Span} */
function jobSpan(job, kind) {
  const start = (kind === "running" ? job.started : job.expected_start) ?? now();
  const end = job.time_limit === null ? Infinity : (kind === "running" && job.expected_end) || start + job.time_limit;
  const until = end === Infinity ? "with no limit" : `until ${moment(end)}`;

  const text = `${job.label} ${job.name}`;
  return {
    kind,
    start,
    end,
    text,
    title: `${text}\n${summary(job)}\n${kind} from ${moment(start)} ${until}`,
    href: jobAddress(job),
  };
}

/** @param {Api.Reservation} reservation @returns {Span} */
function reservationSpan({ name, start, end, users, accounts }) {
  const title = `${name}\nreserved for ${[...users, ...accounts].join(", ")}\nfrom ${moment(start)} until ${moment(end)}`;
  return { kind: "reserved", start, end, text: name, title, href: address("jobs", "", { reservation: name }) };
}

/** @param {Data} data @param {Api.Node[]} nodes @returns {Row[]} */
function nodeRows({ running, planned, reservations }, nodes) {
  const spans = new Map(nodes.map(({ name }) => [name, /** @type {Span[]} */ ([])]));
  const place = (/** @type {string | null} */ list, /** @type {Span} */ span) =>
    expand(list).forEach((name) => spans.get(name)?.push(span));
  running.jobs.forEach((job) => place(job.nodes, jobSpan(job, "running")));
  planned.jobs.forEach((job) => place(job.planned_nodes, jobSpan(job, "planned")));
  reservations.forEach((reservation) => place(reservation.nodes, reservationSpan(reservation)));
  const rows = nodes.map(({ name, state, reason }) => ({
    key: name,
    note: reason && `${look(state).name}: ${reason}`,
    label: h("a", { href: address("nodes", name), title: look(state).name }, swatch(state), h("span.line", name)),
    spans: spans.get(name) ?? [],
  }));
  return [...rows, ...reservations.filter((reservation) => !reservation.nodes).map(reservationRow)];
}

/** @param {Api.Reservation} reservation @returns {Row} */
const reservationRow = (reservation) => ({
  key: `reservation ${reservation.name}`,
  label: h("span.line", reservation.name),
  spans: [reservationSpan(reservation)],
});

/** Only running jobs are paged. @param {Data} data @param {boolean} isFirstPage @returns {Row[]} */
function jobRows({ running, planned, reservations }, isFirstPage) {
  /** @param {Api.Job} job @param {"running" | "planned"} kind */
  const row = (job, kind) => ({
    key: `${kind} ${job.id}`,
    label: h("span.line", h("span.id", job.label), " ", h("bdi", job.name)),
    spans: [{ ...jobSpan(job, kind), text: summary(job) }],
  });
  const current = running.jobs.map((job) => row(job, "running")).sort((a, b) => a.spans[0].end - b.spans[0].end);
  if (!isFirstPage) return current;
  const coming = planned.jobs.map((job) => row(job, "planned")).sort((a, b) => a.spans[0].start - b.spans[0].start);
  return [...reservations.map(reservationRow), ...current, ...coming];
}
