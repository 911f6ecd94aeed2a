// The pieces that pages are laid out with.

import { h } from "../lib/dom.js";
import { icon } from "./icons.js";

/** @import { Child } from "../lib/dom.js" */

/** @param {Child} title @param {Child} [subtitle] @param {Child} [actions] */
export const heading = (title, subtitle, actions) =>
  h(
    "header.heading",
    h("div", h("h1", title), subtitle !== undefined && h("p", subtitle)),
    actions && h("div.actions", actions),
  );

/** @param {string} name @param {string} href */
export const backLink = (name, href) => h("a.back", { href }, icon("back"), name);

/** @param {string} name @param {string} href */
export const moreLink = (name, href) => h("a.more", { href }, name, icon("onward"));

/** @param {string} title @param {Child} aside @param {Child[]} content */
export const card = (title, aside, ...content) =>
  h("section.card", { key: title, "aria-label": title }, h("header", h("h2", title), aside), content);

/** @param {"warn" | "bad"} tone @param {string} title @param {Child} text */
export const banner = (tone, title, text) =>
  h("div.banner", { role: "alert", "data-tone": tone }, icon("alert"), h("p", h("strong", title), " ", text));

/** Those without a value are left out. @param {Record<string, Child>} values */
export function facts(values) {
  const given = Object.entries(values).filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/**
 * @template Row
 * @typedef {{ name: string, cell: (row: Row) => Child, kind?: string }} Column `kind` has classes, such as `number`,
 * or `wide` for a column that a phone leaves out
 */

/** @template Row @param {Column<Row>[]} columns @param {Row[]} rows @param {(row: Row) => string | number} key */
export function table(columns, rows, key) {
  const head = columns.map(({ name, kind }) => h("th", { scope: "col", class: kind }, name));
  const cells = (/** @type {Row} */ row) => columns.map(({ cell, kind }) => h("td", { class: kind }, cell(row)));
  const body = rows.map((row) => h("tr", { key: key(row) }, cells(row)));
  return h("div.table", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** The replicas put commands between backticks. @param {string} text */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));

/** A cell of two lines. @param {Child} main @param {Child} detail */
export const stacked = (main, detail) => [h("div.line", main), detail && h("small.line", detail)];
