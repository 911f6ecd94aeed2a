// Controls that change the options in the page's address.

import { h } from "../lib/dom.js";
import { number } from "../lib/format.js";
import { amend, amended, currentRoute } from "../lib/route.js";
import { icon } from "./icons.js";

/** @import { Route } from "../lib/route.js" */

const TYPING_PAUSE_MS = 200;
let typing = 0;

/** @param {Route} route @param {string} label @param {string} [placeholder] */
export function searchBox(route, label, placeholder = label) {
  const oninput = (/** @type {{ target: HTMLInputElement }} */ { target }) => {
    clearTimeout(typing);
    typing = setTimeout(() => target.isConnected && amend({ q: target.value }), TYPING_PAUSE_MS);
  };
  const value = route.options.q ?? "";
  const properties = { type: "search", "aria-label": label, placeholder, spellcheck: "false", value, oninput };
  return h("label.search", { key: route.section }, icon("search"), h("input", properties), h("kbd", "/"));
}

/** @param {string} label @param {string} option @param {string} chosen @param {[string, string][]} names By value */
export function choice(label, option, chosen, names) {
  const links = names.map(([value, name]) =>
    h("a", { href: amended({ [option]: value }), "aria-current": value === chosen && "true" }, name),
  );
  return h("div.choice", { key: option, role: "group", "aria-label": label }, links);
}

/** @param {Route} route @param {string[]} names */
export function partitionMenu(route, names) {
  const value = route.options.partition ?? "";
  const onchange = (/** @type {{ target: HTMLSelectElement }} */ { target }) => amend({ partition: target.value });
  const options = [...new Set(["", ...names, value])].map((name) =>
    h("option", { key: name, value: name }, name || "All partitions"),
  );
  return h("select", { "aria-label": "Partition", value, onchange }, options);
}

/** The address keeps the cursor of every page so far, since the API only pages forwards. */
const trail = (route = currentRoute()) => route.options.after?.split(",") ?? [];

/** @param {Route} route */
export const pageCursor = (route) => trail(route).at(-1);

/** @param {Route} route @param {number} size @param {number} shown @param {{ total: number, next: string | null }} page */
export function pager(route, size, shown, { total, next }) {
  const cursors = trail(route);
  if (!cursors.length && !next) return null;
  const first = cursors.length * size;
  const step = (/** @type {string} */ name, /** @type {string[] | null} */ to) =>
    h("a.button", { key: name, href: to && amended({ after: to.join() }), "aria-disabled": !to && "true" }, name);
  return h(
    "footer.pager",
    h("span", shown > 0 && `${number(first + 1)}–${number(first + shown)} of ${number(total)}`),
    step("Previous", cursors.length ? cursors.slice(0, -1) : null),
    step("Next", next ? [...cursors, next] : null),
  );
}
