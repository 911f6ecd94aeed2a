// The node map.

import { h } from "../lib/dom.js";
import { counted, number, sum } from "../lib/format.js";
import { address, amended } from "../lib/route.js";
import { readAllNodes } from "../net/api.js";
import { choice, partitionMenu, searchBox } from "../ui/controls.js";
import { when } from "../ui/jobs.js";
import { card, heading, stacked, table } from "../ui/layout.js";
import { MEASURES, cells, gpus, swatch, tiles } from "../ui/map.js";
import { empty } from "../ui/placeholders.js";
import { badge, byOrder, look } from "../ui/states.js";

const MOST_TILES = 120;
const MOST_REASONS = 25;

/** @type {import("../screen.js").Page<Api.Node[]>} */
export const nodesPage = {
  title: () => "Nodes",
  events: /^(job_(started|finished|requeued|suspended|resumed)|node_|reservations_)/,
  filtersItself: true,
  load: (_, signal) => readAllNodes(signal),
  frame: (placeholder) => [heading("Nodes"), placeholder],
  view(all, route) {
    const { q = "", state, partition, fill = "" } = route.options;
    const typed = q.trim().toLowerCase();
    const found = all.filter(
      (node) =>
        (!partition || node.partitions.includes(partition)) &&
        [node.name, node.reason, ...node.features].some((text) => text?.toLowerCase().includes(typed)),
    );
    const shown = found.filter((node) => !state || node.state === state);
    const hasGpuTiles = shown.length <= MOST_TILES && shown.some((node) => gpus(node)[1]);
    const clear = h("a.button", { href: address("nodes") }, "Clear the filters");
    return [
      heading("Nodes", [shown.length < all.length && `${number(shown.length)} of `, counted(all.length, "node")]),
      h(
        "div.toolbar",
        searchBox(route, "Search nodes", "Name, feature or reason"),
        partitionMenu(route, [...new Set(all.flatMap((node) => node.partitions))]),
        choice(
          "Fill by",
          "fill",
          fill,
          Object.entries(MEASURES).map(([value, { name }]) => [value, name]),
        ),
      ),
      h(
        "div.toolbar",
        stateFilter(found, state),
        hasGpuTiles && h("div.legend", h("span", h("span.key.gpu"), "GPU in use")),
      ),
      shown.length
        ? groups(shown, MEASURES[fill] ?? MEASURES[""])
        : h("div.card", empty("search", "No node matches", null, clear)),
      reasons(shown.filter((node) => node.reason)),
    ];
  },
};

/** It is the map's legend too. @param {Api.Node[]} nodes @param {string | undefined} chosen */
function stateFilter(nodes, chosen) {
  const byState = Map.groupBy(nodes, (node) => node.state);
  if (chosen && !byState.has(chosen)) byState.set(chosen, []);
  const chips = [...byState.keys()].sort(byOrder).map((state) => {
    const isChosen = state === chosen;
    const link = { key: state, href: amended({ state: isChosen ? null : state }), "aria-current": isChosen && "true" };
    return h("a.chip", link, swatch(state), look(state).name, h("b", number(byState.get(state)?.length ?? 0)));
  });
  return h("div.chips", { role: "group", "aria-label": "State" }, chips);
}

/** Nodes of the same partitions go together, so each is drawn once. @param {Api.Node[]} all @param {import("../ui/map.js").Measure} measure */
function groups(all, measure) {
  return [...Map.groupBy(all, (node) => node.partitions.join(", ") || "Nodes")].map(([name, nodes]) => {
    const [used, total] = [sum(nodes, (node) => node.allocated_cpus), sum(nodes, (node) => node.cpus)];
    const size = h("small", `${counted(nodes.length, "node")} · ${number(used)} of ${counted(total, "CPU")} in use`);
    const map = all.length > MOST_TILES ? cells(nodes, measure, all.length) : tiles(nodes, measure);
    return card(name, size, h("div.body", map));
  });
}

/** @type {import("../ui/layout.js").Column<Api.Node>[]} */
const REASON_COLUMNS = [
  { name: "Node", cell: ({ name }) => h("a", { href: address("nodes", name) }, name) },
  { name: "State", cell: (node) => badge(node.state) },
  {
    name: "Reason",
    kind: "grow",
    cell: ({ reason, reason_by, reason_since }) =>
      stacked(h("bdi", reason), [reason_by && `${reason_by}, `, reason_since ? when(reason_since) : null]),
  },
];

/** @param {Api.Node[]} nodes */
function reasons(nodes) {
  const latest = nodes.sort((a, b) => (b.reason_since ?? 0) - (a.reason_since ?? 0)).slice(0, MOST_REASONS);
  const size = h(
    "small",
    latest.length < nodes.length && `the latest ${latest.length} of `,
    counted(nodes.length, "node"),
  );
  return (
    nodes.length > 0 &&
    card(
      "Out of service",
      size,
      table(REASON_COLUMNS, latest, (node) => node.name),
    )
  );
}
