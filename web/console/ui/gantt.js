// Rows of spans on a common axis of time.

import { now } from "../lib/clock.js";
import { h } from "../lib/dom.js";
import { fraction, hourAndMinute, weekday } from "../lib/format.js";

/** @typedef {{ kind: string, start: number, end: number, text: string, title: string, href: string }} Span */
/** @typedef {{ key: string, label: import("../lib/dom.js").Child, spans: Span[], note?: string | null }} Row */

/** How much of the axis lies before now. */
const PAST = 1 / 12;
/** With more lanes than this, a row's spans are drawn thin and without their text. */
const MOST_FULL_LANES = 4;
const DAY = 86400;

/** @param {Row[]} rows @param {number} length Of the axis, in seconds @param {number} tick Seconds between its marks */
export function gantt(rows, length, tick) {
  const from = now() - length * PAST;
  const place = (/** @type {number} */ at) => fraction(at - from, length);
  const times = ticks(from, length, tick);
  const mark = (/** @type {number} */ at) => ({ style: { "--at": place(at) } });
  const isClear = (/** @type {number} */ at) =>
    Math.abs(place(at) - PAST) > 0.03 && place(at) > 0.02 && place(at) < 0.98;
  const names = times.filter(isClear).map((at) => {
    const isMidnight = hourAndMinute(at) === "00:00";
    const isNear = Math.abs(place(at) - PAST) < 0.12 || place(at) > 0.93;
    const isMinor = isNear || Math.round(local(at) / tick) % (tick < DAY ? 4 : 2) > 0;
    return h("span", { ...mark(at), class: isMinor && "wide" }, isMidnight ? h("b", weekday(at)) : hourAndMinute(at));
  });
  return h(
    "div.gantt",
    h("div.axis", names, h("span.now", mark(now()), "Now")),
    h(
      "div.grid",
      times.map((at) => h("span", mark(at))),
      h("span.now", mark(now())),
    ),
    rows.map((row) => line(row, place)),
  );
}

/** @param {number} at */
const local = (at) => at - new Date(at * 1000).getTimezoneOffset() * 60;

/** At round times of the browser's zone. @param {number} from @param {number} length @param {number} tick */
function ticks(from, length, tick) {
  const first = from + tick - (local(from) % tick);
  return Array.from({ length: Math.ceil((from + length - first) / tick) }, (_, index) => first + index * tick);
}

/** @param {Row} row @param {(at: number) => number} place */
function line({ key, label, spans, note }, place) {
  /** When each lane is free again. @type {number[]} */
  const lanes = [];
  const visible = spans.filter(({ start, end }) => place(start) < 1 && place(end) > 0);
  const bars = visible
    .sort((a, b) => a.start - b.start || b.end - a.end)
    .map(({ kind, start, end, text, title, href }) => {
      const free = lanes.findIndex((until) => until <= start);
      const lane = free < 0 ? lanes.length : free;
      lanes[lane] = end;
      const style = { "--at": place(start), "--length": place(end) - place(start), "--lane": lane };
      return h("a.span", { key: href, href, title, style, "data-kind": kind }, text);
    });
  const track = { style: { "--lanes": Math.max(lanes.length, 1) }, "data-thin": lanes.length > MOST_FULL_LANES };
  return h(
    "div.row",
    { key },
    h("div.label", label),
    h("div.track", track, bars.length ? bars : h("small.line", note)),
  );
}
