// How much of something is in use.

import { h } from "../lib/dom.js";
import { fraction, gresName, number } from "../lib/format.js";

/** @typedef {{ name: string, total: number, used: number, withheld?: number, withheldAs?: string }} Use */

/** Up to here each unit has its own segment. */
const MOST_SEGMENTS = 32;

/** @param {number} used @param {number} total @param {number} [withheld] Neither in use nor free */
export function bar(used, total, withheld = 0) {
  const width = (/** @type {number} */ part) => ({ style: { width: `${100 * fraction(part, total)}%` } });
  return h("span.bar", { "aria-hidden": "true" }, h("span.used", width(used)), h("span.withheld", width(withheld)));
}

/** @param {number} used @param {number} total @param {number} [withheld] */
export function segments(used, total, withheld = 0) {
  if (total > MOST_SEGMENTS || total < 1) return bar(used, total, withheld);
  const kind = (/** @type {number} */ unit) => (unit < used ? "used" : unit >= total - withheld && "withheld");
  const units = Array.from({ length: total }, (_, unit) => h("span", { class: kind(unit) }));
  return h("span.segments", { "aria-hidden": "true" }, units);
}

/** @param {Use} use @param {(amount: number) => string} [text] */
export function meter({ name, total, used, withheld = 0, withheldAs = "unavailable" }, text = number) {
  const rest = [
    `${text(Math.max(total - used - withheld, 0))} free`,
    withheld > 0 && `${text(withheld)} ${withheldAs}`,
  ];
  return h(
    "div.meter",
    { key: name },
    h("div", h("strong.line", name), h("span", h("b", text(used)), ` of ${text(total)}`)),
    text === number ? segments(used, total, withheld) : bar(used, total, withheld),
    h("small", rest.filter(Boolean).join(" · ")),
  );
}

/** @param {Api.Gres} gres */
export const gresMeter = (gres) =>
  meter({ name: gresName(gres), total: gres.total, used: gres.allocated, withheld: gres.unavailable });

/** @param {Api.License} license */
export function licenseMeter({ name, total, allocated, reserved }) {
  // A reservation's own jobs count as both.
  const withheld = Math.max(Math.min(reserved, total - allocated), 0);
  return meter({ name, total, used: allocated, withheld, withheldAs: "reserved" });
}
