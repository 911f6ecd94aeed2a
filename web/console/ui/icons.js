// Line icons on a grid of 24.

import { h } from "../lib/dom.js";

const RING = "M12 3a9 9 0 1 0 0 18a9 9 0 1 0 0-18";
const PATHS = {
  logo: "M6 7h8M6 12h3m4 0h5M10 17h8",
  overview: "M4.5 18a9 9 0 1 1 15 0M12 13l4-4.5M11.5 13.5h.01",
  nodes: "M4 4h6.5v6.5H4zM13.5 4H20v6.5h-6.5zM4 13.5h6.5V20H4zM13.5 13.5H20V20h-6.5z",
  queue: "M9 6h11M9 12h11M9 18h11M4 6h.5M4 12h.5M4 18h.5",
  timeline: "M4 4v16h16M8 7h6M11 11.5h9M9 16h6",
  resources: "M7 7h10v10H7zM10 3v4M14 3v4M10 17v4M14 17v4M3 10h4M3 14h4M17 10h4M17 14h4",
  shares: `${RING}M12 3v9l6.4 6.4M12 12h9`,
  search: "M11 4a7 7 0 1 0 0 14a7 7 0 1 0 0-14M16 16l4.5 4.5",
  play: "M8 5.5v13l10.5-6.5z",
  pause: "M9 6v12M15 6v12",
  clock: `${RING}M12 7.5V12l3 2`,
  check: "M5 12.5l4.5 4.5L19 7.5",
  cross: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  barred: `${RING}M5.7 5.7l12.6 12.6`,
  ring: RING,
  half: RING,
  full: RING,
  alert: "M12 4L2.5 20h19zM12 10.5v4M12 17.3v.2",
  power: "M12 3v8M7 6a8 8 0 1 0 10 0",
  again: "M20 12a8 8 0 1 1-2.5-5.8M18.5 2.5v4.5H14",
  plus: "M12 5v14M5 12h14",
  pencil: "M4 20l1-4.5L16 4.5 19.5 8l-11 11z",
  star: "M12 3.5l2.6 5.5 5.9.8-4.3 4.2 1 6-5.2-2.9L6.8 20l1-6L3.5 9.8 9.4 9z",
  lock: "M5.5 11h13v9h-13zM8.5 11V7.5a3.5 3.5 0 0 1 7 0V11",
  leave: "M10 4H5v16h5M10 12h10M16 8l4 4-4 4",
  back: "M14.5 6l-6 6 6 6",
  onward: "M9.5 6l6 6-6 6",
};

/** The parts that are filled. @type {Record<string, string>} */
const FILLS = { half: "M3 12a9 9 0 0 0 18 0z", full: RING };

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  h(
    "svg.icon",
    { viewBox: "0 0 24 24", "aria-hidden": "true" },
    h("path", { d: PATHS[name] }),
    name in FILLS && h("path", { d: FILLS[name], fill: "currentColor" }),
  );
