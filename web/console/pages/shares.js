// The fair-share tree.

import { cluster } from "../cluster.js";
import { h } from "../lib/dom.js";
import { duration, number, percent } from "../lib/format.js";
import { address } from "../lib/route.js";
import { read } from "../net/api.js";
import { searchBox } from "../ui/controls.js";
import { heading, table } from "../ui/layout.js";
import { empty } from "../ui/placeholders.js";

const MOST_ROWS = 300;
const top = heading("Fair share", "Usage against share, at each level of the tree");

/** @type {import("../screen.js").Page<Api.Share[]>} */
export const sharesPage = {
  title: () => "Fair share",
  events: /^(job_finished|accounts_)/,
  filtersItself: true,
  showsStatus: true,
  load: async (_, signal) => (await read("/shares", signal)).shares.filter((share) => share.depth > 0),
  frame: (placeholder) => [top, placeholder],
  view(all, route) {
    if (all.every(({ association }) => association.account === "root" && association.user === "root")) {
      const advice = [h("code", "sacctmgr add account"), " makes one."];
      return [top, h("div.card", empty("shares", "There are no accounts", advice))];
    }
    const found = matching(all, route.options.q?.trim().toLowerCase() ?? "");
    const legend = h(
      "div.legend",
      h("span", h("span.key.usage"), "Usage"),
      h("span", h("span.key.excess"), "Beyond its share"),
      h("span", h("span.key.entitled"), "Share"),
    );
    const rows = table(COLUMNS, found.slice(0, MOST_ROWS), ({ association: it }) =>
      [it.account, it.user, it.partition].join(),
    );
    const rest =
      found.length > MOST_ROWS && h("footer.pager", `${MOST_ROWS} of ${number(found.length)}. Search for the others.`);
    return [
      top,
      h("div.toolbar", searchBox(route, "Search accounts and users"), legend),
      h("div.card.shares", found.length ? rows : empty("search", "No account or user matches"), rest),
    ];
  },
};

/** With the accounts above them, so that the tree stays whole. @param {Api.Share[]} all @param {string} typed */
function matching(all, typed) {
  let wantedAbove = 0;
  const kept = all.toReversed().filter(({ association: { account, user }, depth }) => {
    const isKept = depth < wantedAbove || [account, user].some((name) => name?.toLowerCase().includes(typed));
    if (isKept) wantedAbove = depth;
    return isKept;
  });
  return kept.reverse();
}

/** @param {Api.Share} share */
function name({ association: { account, user, partition }, depth }) {
  const link = h("a", { href: address("jobs", "", { account, user }) }, user ?? h("strong", account));
  const notes = [
    partition && h("small", ` in ${partition}`),
    user && user === cluster.session?.user && h("span.you", "you"),
  ];
  return h("div.line.branch", { style: { "--depth": depth - 1 } }, link, notes);
}

/** @param {Api.Share} share */
function comparison({ normalized_shares: share, effective_usage: usage }) {
  const parts = [h("span.usage"), h("span.excess"), h("span.entitled")];
  return h("span.bullet", { "aria-hidden": "true", style: { "--share": share, "--usage": usage } }, parts);
}

/** @type {import("../ui/layout.js").Column<Api.Share>[]} */
const COLUMNS = [
  { name: "Account or user", kind: "grow", cell: name },
  {
    name: "Shares",
    kind: "number wide",
    cell: ({ association: { shares } }) => (shares === null ? "parent" : number(shares)),
  },
  { name: "Share", kind: "number", cell: (share) => percent(share.normalized_shares) },
  { name: "Usage", kind: "number", cell: (share) => percent(share.effective_usage) },
  { name: "Against share", kind: "chart", cell: comparison },
  {
    name: "Billed",
    kind: "number wide",
    cell: (share) =>
      share.raw_usage < 3600 ? duration(share.raw_usage) : `${number(Math.round(share.raw_usage / 3600))}h`,
  },
  {
    name: "Factor",
    kind: "number",
    cell: ({ fair_share }) => fair_share !== null && h("strong", fair_share.toFixed(2)),
  },
];
