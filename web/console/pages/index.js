// Which page an address leads to.

import { h } from "../lib/dom.js";
import { address } from "../lib/route.js";
import { empty } from "../ui/placeholders.js";
import { jobPage } from "./job.js";
import { nodePage } from "./node.js";
import { nodesPage } from "./nodes.js";
import { overviewPage } from "./overview.js";
import { queuePage } from "./queue.js";
import { resourcesPage } from "./resources.js";
import { sharesPage } from "./shares.js";
import { timelinePage } from "./timeline.js";

/** @typedef {import("../screen.js").Page<any>} Page */

/** @type {{ section: string, name: string, symbol: import("../ui/icons.js").IconName, page: Page, itemPage?: Page }[]} */
export const SECTIONS = [
  { section: "", name: "Overview", symbol: "overview", page: overviewPage },
  { section: "jobs", name: "Queue", symbol: "queue", page: queuePage, itemPage: jobPage },
  { section: "nodes", name: "Nodes", symbol: "nodes", page: nodesPage, itemPage: nodePage },
  { section: "timeline", name: "Timeline", symbol: "timeline", page: timelinePage },
  { section: "resources", name: "Resources", symbol: "resources", page: resourcesPage },
  { section: "shares", name: "Fair share", symbol: "shares", page: sharesPage },
];

/** @type {Page} */
const missingPage = {
  title: () => "Not found",
  events: /^$/,
  load: async () => null,
  view: () => h("div.card", empty("search", "There is no such page", h("a", { href: address("") }, "Overview"))),
};

/** @param {import("../lib/route.js").Route} route */
export function pageAt({ section, item }) {
  const found = SECTIONS.find((one) => one.section === section);
  return (item ? found?.itemPage : found?.page) ?? missingPage;
}
