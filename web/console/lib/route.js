// Where the user is, as in `#/jobs/12` or `#/jobs?q=blast`. It is all in the fragment, so moving about needs no server.

/** @typedef {{ section: string, item: string, options: Record<string, string> }} Route */
/** @typedef {Record<string, string | number | null | undefined>} Options An empty one is left out */

/** @returns {Route} */
export function currentRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  const [section, item = ""] = path.split("/");
  // Unlike decodeURIComponent, this takes a mistyped escape.
  const decoded = new URLSearchParams(`item=${item.replaceAll("+", "%2B")}`).get("item") ?? "";
  return { section, item: decoded, options: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** @param {string} section @param {string | number} [item] @param {Options} [options] */
export function address(section, item = "", options = {}) {
  const given = Object.entries(options).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  const query = given.length ? `?${new URLSearchParams(given)}` : "";
  return `#/${section}${item ? `/${encodeURIComponent(item)}` : ""}${query}`;
}

/** This page with other options, and from its first row unless they say otherwise. @param {Options} changes */
export function amended(changes) {
  const { section, item, options } = currentRoute();
  return address(section, item, { ...options, after: null, ...changes });
}

/** Goes there without adding to the browser's history. @param {Options} changes */
export function amend(changes) {
  location.replace(amended(changes));
}
