// One job: what it is, and what its owner can do to it.

import { cluster } from "../cluster.js";
import { h } from "../lib/dom.js";
import { amounts, counted, duration, fullTime, memory, number } from "../lib/format.js";
import { expand } from "../lib/hostlist.js";
import { address } from "../lib/route.js";
import { read } from "../net/api.js";
import { ask, perform } from "../ui/actions.js";
import { icon } from "../ui/icons.js";
import { jobTarget } from "../ui/jobs.js";
import { backLink, card, facts, heading } from "../ui/layout.js";
import { WAITING, jobBadge } from "../ui/states.js";
import { explanation } from "../ui/why.js";

const MOST_NODE_LINKS = 8;
const back = backLink("Queue", address("jobs"));

/** @type {import("../screen.js").Page<Api.Why>} */
export const jobPage = {
  title: ({ item }) => `Job ${item}`,
  // Any other job may hold what this one waits for.
  events: /^(job|node|licenses|reservations|accounts|cluster)_/,
  showsStatus: true,
  load: ({ item }, signal) => read(`/jobs/${encodeURIComponent(item)}/why`, signal),
  frame: (placeholder, { item }) => [back, heading(`Job ${item}`), placeholder],
  view(why) {
    const { job } = why;
    const title = [h("span.id", job.label), " ", h("bdi", job.name)];
    const subtitle = [jobBadge(job), job.state === WAITING && job.reason && h("span", job.reason)];
    const details = card("Details", null, facts(description(job)));
    return [
      back,
      heading(title, subtitle, actions(job)),
      course(job),
      h("div.columns", h("div.stack", explanation(why)), details),
    ];
  },
};

/** @param {Api.Job} job */
function actions(job) {
  const { session } = cluster;
  if (job.ended || !(session?.operator || session?.uid === job.uid)) return null;
  const target = jobTarget(job);
  const isWholeArray = target === String(job.array_id);
  const [noun, path] = [isWholeArray ? "array" : "job", `/jobs/${encodeURIComponent(target)}`];
  const cancel = async () => {
    const text = isWholeArray
      ? "Every task ends, those that are running too. This cannot be undone."
      : `${job.name}, of ${job.user}, ${job.state === WAITING ? "leaves the queue" : "is stopped"}. This cannot be undone.`;
    const answer = await ask({ title: `Cancel ${noun} ${target}?`, text, yes: `Cancel ${noun}`, no: "Keep it" });
    if (answer !== null) await perform(`Cancelled ${noun} ${target}.`, "DELETE", path);
  };
  const [verb, done] = job.held ? ["Release", "Released"] : ["Hold", "Held"];
  const toggle = () => perform(`${done} ${noun} ${target}.`, "POST", `${path}/${verb.toLowerCase()}`);
  return [
    job.state === WAITING && h("button.button", { onclick: toggle }, icon(job.held ? "play" : "pause"), verb),
    h("button.button.danger", { onclick: cancel }, icon("cross"), "Cancel"),
  ];
}

/** Its submission, start and end, as far as they are known. @param {Api.Job} job */
function course(job) {
  /** @param {string} name @param {number | null} at @param {boolean} isPast @param {string} [unknown] */
  const stop = (name, at, isPast, unknown) =>
    h("li", { "data-past": isPast }, h("small", name), at ? h("strong", fullTime(at)) : h("span.faint", unknown));
  // A job that was queued again still has the start of its last run.
  const started = job.state === WAITING ? null : job.started;
  return h(
    "ol.card.course",
    stop("Submitted", job.submitted, true),
    started || job.ended
      ? stop("Started", started, true, "Never")
      : stop("Should start", job.expected_start, false, "Not planned"),
    job.ended
      ? stop("Ended", job.ended, true)
      : stop(
          "Ends by",
          job.time_limit === null ? null : job.expected_end,
          false,
          job.time_limit === null ? "No limit" : "Not known yet",
        ),
  );
}

/** @param {string | null} list */
function nodeLinks(list) {
  const names = expand(list);
  if (!names.length || names.length > MOST_NODE_LINKS) return list;
  return names.map((name, index) => [index > 0 && ", ", h("a", { href: address("nodes", name) }, name)]);
}

/** @param {Api.Job} job */
function description(job) {
  const others = (/** @type {string} */ filter, /** @type {string | null} */ value) =>
    value && h("a", { href: address("jobs", "", { [filter]: value }) }, value);
  return {
    User: others("user", job.user),
    Account: others("account", job.account),
    Partition: others("partition", job.partition),
    QOS: job.qos,
    Reservation: others("reservation", job.reservation),
    Array: job.array_id && h("a", { href: address("jobs", "", { q: job.array_id }) }, `All tasks of ${job.array_id}`),
    Nodes: nodeLinks(job.nodes) ?? number(job.node_count),
    "Planned on": nodeLinks(job.planned_nodes),
    CPUs: `${number(job.cpus)}, for ${counted(job.tasks, "task")}`,
    Memory: job.memory > 0 && memory(job.memory),
    GRES: amounts(job.gres),
    Licenses: amounts(job.licenses),
    "Time limit": job.time_limit === null ? "None" : duration(job.time_limit),
    "Time used": job.elapsed > 0 && duration(job.elapsed),
    Priority: job.state === WAITING && number(job.priority),
    Dependency: job.dependency,
    Restarts: job.restarts > 0 && job.restarts,
    "Exit code": job.exit_code,
    Signal: job.signal,
    Comment: job.comment,
    Directory: job.working_directory && h("code", job.working_directory),
    Output: job.output && h("code", job.output),
  };
}
