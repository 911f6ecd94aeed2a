// Nodes as tiles, or as small cells when there are many. A map is one stop for Tab, and the arrow keys move within it.

import { h } from "../lib/dom.js";
import { fraction, memory, number, sum } from "../lib/format.js";
import { address } from "../lib/route.js";
import { icon } from "./icons.js";
import { bar, segments } from "./meter.js";
import { look } from "./states.js";

/** @typedef {{ name: string, of: (node: Api.Node) => [used: number, total: number, text: string] }} Measure */

/** @param {Api.Node} node @returns {[used: number, total: number]} */
export function gpus(node) {
  const all = node.gres.filter((gres) => gres.name === "gpu");
  return [sum(all, (gres) => gres.allocated), sum(all, (gres) => gres.total)];
}

/** What a node's fill can stand for. @type {Record<string, Measure>} */
export const MEASURES = {
  "": { name: "CPUs", of: (node) => [node.allocated_cpus, node.cpus, `${node.allocated_cpus}/${node.cpus} CPUs`] },
  load: {
    name: "Load",
    of: ({ load, cpus }) => [load ?? 0, cpus, load === null ? "no load known" : `load ${number(load)}/${cpus}`],
  },
  memory: {
    name: "Memory",
    of: (node) => [node.allocated_memory, node.memory, `${memory(node.allocated_memory)} in use`],
  },
  gpus: { name: "GPUs", of: (node) => [...gpus(node), gpus(node)[1] ? `${gpus(node).join("/")} GPUs` : "no GPUs"] },
};

/** @param {Api.Node} node @param {number} index @param {string} text */
const link = (node, index, text) => ({
  key: node.name,
  href: address("nodes", node.name),
  title: [node.name, look(node.state).name, text, node.reason].filter(Boolean).join(" · "),
  tabindex: index ? -1 : 0,
  "data-state": node.state,
});

/** @param {Api.Node[]} nodes @param {Measure} measure */
export function tiles(nodes, measure) {
  const items = nodes.map((node, index) => {
    const [used, total, text] = measure.of(node);
    const [busyGpus, allGpus] = gpus(node);
    const { tone, symbol, name } = look(node.state);
    return h(
      "a.tile",
      { ...link(node, index, text), "data-tone": tone },
      h("div", h("strong.line", node.name), h("span.state", icon(symbol), name)),
      bar(used, total),
      h("div", h("small.line", text), allGpus > 0 && segments(busyGpus, allGpus)),
    );
  });
  return h("div.tiles", { onkeydown: move }, items);
}

/** @param {Api.Node[]} nodes @param {Measure} measure @param {number} among How many the page shows in all */
export function cells(nodes, measure, among) {
  const items = nodes.map((node, index) => {
    const [used, total, text] = measure.of(node);
    // In tenths, and as an attribute, so that the browser can share styles among thousands of cells.
    return h("a.cell", { ...link(node, index, text), "data-fill": Math.ceil(10 * fraction(used, total)) });
  });
  const size = among > 2000 ? "tiny" : among > 100 ? "small" : "large";
  return h("div.cells", { onkeydown: move, "data-size": size }, items);
}

/** A cell for a legend. @param {string} state */
export const swatch = (state) =>
  h("span.cell", { "data-state": state, "data-fill": { mixed: 5, draining: 5, allocated: 10 }[state] ?? 0 });

/** @param {KeyboardEvent} event */
function move(event) {
  const map = /** @type {HTMLElement} */ (event.currentTarget);
  const columns = getComputedStyle(map).gridTemplateColumns.split(" ").length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  const items = [...map.querySelectorAll("a")];
  items[items.findIndex((item) => item === event.target) + step]?.focus();
}
