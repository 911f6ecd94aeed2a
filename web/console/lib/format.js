// Numbers, times and amounts as text. Times are in the browser's zone.

import { now } from "./clock.js";

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
/** @param {Intl.DateTimeFormatOptions} options */
function dates(options) {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return (/** @type {number} */ at) => format.format(at * 1000);
}

export const hourAndMinute = dates({ timeStyle: "short" });
export const timeOfDay = dates({ timeStyle: "medium" });
export const weekday = dates({ weekday: "short", day: "numeric" });
export const fullTime = dates({ dateStyle: "medium", timeStyle: "medium" });
const date = dates({ dateStyle: "medium" });

/** @param {number} value */
export const number = (value) => NUMBER.format(value);

/** @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {number} part @param {number} whole */
export const fraction = (part, whole) => (whole > 0 ? Math.min(Math.max(part / whole, 0), 1) : 0);

/** @param {number} value From 0 to 1 */
export const percent = (value) => `${Math.round(value * 100)}%`;

/** `OUT_OF_MEMORY` becomes `Out of memory`. @param {string} word */
export const spoken = (word) => word.charAt(0).toUpperCase() + word.slice(1).toLowerCase().replaceAll("_", " ");

/** At most two units, as in `3h 20m`. @param {number} seconds */
export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.max(Math.round(seconds), 0)}s`;
  if (hours < 1) return `${minutes}m`;
  if (hours < 24) return `${hours}h${minutes % 60 ? ` ${minutes % 60}m` : ""}`;
  return `${Math.floor(hours / 24)}d${hours % 24 ? ` ${hours % 24}h` : ""}`;
}

/** @param {number} at */
export function relative(at) {
  const ahead = at - now();
  if (Math.abs(ahead) < 5) return ahead > 0 ? "in a moment" : "just now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

/** With no more of the date than tells it from today. @param {number} at */
export function moment(at) {
  if (date(at) === date(now())) return hourAndMinute(at);
  return Math.abs(at - now()) < 6 * 86400 ? `${weekday(at)}, ${hourAndMinute(at)}` : date(at);
}

/** @param {number} mebibytes */
export function memory(mebibytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(mebibytes, 1)) / 10), 3);
  const amount = mebibytes / 1024 ** power;
  return `${number(amount < 100 ? amount : Math.round(amount))}  ${["MiB", "GiB", "TiB", "PiB"][power]}`;
}

/** @param {{ name: string, type: string | null }} gres */
export const gresName = ({ name, type }) => (type ? `${name}:${type}` : name);

/** @param {Api.Amount[]} list */
export const amounts = (list) => list.map((one) => `${number(one.count)} ${gresName(one)}`).join(", ");

/** @template T @param {T[]} items @param {(item: T) => number} amount */
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
