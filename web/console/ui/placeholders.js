// What stands where there is nothing to show.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {import("./icons.js").IconName} symbol @param {string} title @param {Child} [advice] @param {Child} [action] */
export const empty = (symbol, title, advice, action) =>
  h("div.empty", icon(symbol), h("strong", title), advice && h("p", advice), action);

export const loading = () => h("div.empty.loading", { role: "status" }, icon("again"), "Loading…");

/** @param {import("../net/api.js").Failure} failure @param {() => void} retry */
export function failed(failure, retry) {
  if (failure.status === 403) return h("div.card", empty("lock", "This is private", failure.message));
  if (failure.status === 404) return h("div.card", empty("search", "Not found", failure.message));
  const action = !failure.isRefusal && h("button.button", { onclick: retry }, "Try again");
  return h("div.card", empty("alert", "This could not be read", failure.message, action));
}
