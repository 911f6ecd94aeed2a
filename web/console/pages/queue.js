// The queue. The replica searches and pages it, so its length costs the browser nothing.

import { cluster } from "../cluster.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { address, amended } from "../lib/route.js";
import { read } from "../net/api.js";
import { choice, pageCursor, pager, searchBox } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { JOB_COLUMNS, jobTable } from "../ui/jobs.js";
import { heading } from "../ui/layout.js";
import { empty } from "../ui/placeholders.js";
import { ENDED, RUNNING, WAITING } from "../ui/states.js";

/** @import { Child } from "../lib/dom.js" */
/** @import { Route } from "../lib/route.js" */

const PAGE = 50;
/** @type {Record<string, [name: string, states: string]>} */
const VIEWS = {
  "": ["Active", `${RUNNING},${WAITING}`],
  running: ["Running", RUNNING],
  waiting: ["Waiting", WAITING],
  ended: ["Ended", ENDED],
};
/** Other pages link here with these. */
const FILTERS = ["user", "account", "partition", "node", "license", "gres", "reservation"];

/** @type {import("../screen.js").Page<Api.Jobs>} */
export const queuePage = {
  title: () => "Queue",
  events: /^job_/,
  showsStatus: true,
  load(route, signal) {
    const { q = "", show = "", order } = route.options;
    return read("/jobs", signal, {
      ...Object.fromEntries(FILTERS.map((name) => [name, route.options[name]])),
      [/^\d+[_+]\d+$/.test(q.trim()) ? "id" : "search"]: q.trim(),
      state: VIEWS[show]?.[1],
      descending: order !== "oldest",
      after: pageCursor(route),
      limit: PAGE,
    });
  },
  view(page, route) {
    const list = page.jobs.length ? jobTable(page.jobs, Object.values(JOB_COLUMNS)) : nothing(route);
    return frame(
      h("div.card.queue", list, pager(route, PAGE, page.jobs.length, page)),
      route,
      counted(page.total, "job"),
    );
  },
  frame,
};

/** @param {Child} content @param {Route} route @param {string} [count] */
function frame(content, route, count) {
  const { options } = route;
  const me = cluster.session?.user;
  const chips = FILTERS.filter((name) => options[name] && !(name === "user" && options.user === me)).map((name) =>
    h(
      "a.chip",
      { key: name, href: amended({ [name]: null }), title: "Remove this filter" },
      `${name}: ${options[name]}`,
      icon("cross"),
    ),
  );
  const toolbar = h(
    "div.toolbar",
    searchBox(route, "Search jobs", "Id, name, user, account or comment"),
    choice(
      "State",
      "show",
      options.show ?? "",
      Object.entries(VIEWS).map(([value, [name]]) => [value, name]),
    ),
    me &&
      choice("Owner", "user", options.user ?? "", [
        ["", "All"],
        [me, "Mine"],
      ]),

    chips,
  );
  const order = choice("Order", "order", options.order ?? "", [
    ["", "Newest"],
    ["oldest", "Oldest"],
  ]);
  return [heading("Queue", count ?? null, order), toolbar, content];
}

/** @param {Route} route */
function nothing({ options }) {
  const typed = options.q?.trim() ?? "";
  if (/^\d+([_+]\d+)?$/.test(typed)) {
    const open = h("a.button", { href: address("jobs", typed) }, `Open job ${typed}`);
    return empty("search", "No job matches", "A job that has ended still has its page.", open);
  }
  if (options.after) return empty("queue", "No more jobs");
  if (typed || FILTERS.some((name) => options[name])) {
    const clear = h("a.button", { href: address("jobs", "", { show: options.show }) }, "Clear the filters");
    return empty("search", "No job matches", null, clear);
  }
  if (options.show === "ended")
    return empty("queue", "No job has ended lately", [h("code", "sacct"), " lists older ones."]);
  const title = options.show ? `No job is ${options.show}` : "The queue is empty";
  return empty("queue", title, ["Submit one with ", h("code", "sbatch"), ", and it appears here."]);
}
