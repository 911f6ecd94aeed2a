// What surrounds every page: the navigation, the connection's state and the caller.

import { cluster } from "../cluster.js";
import { h } from "../lib/dom.js";
import { fullTime, timeOfDay } from "../lib/format.js";
import { address } from "../lib/route.js";
import { signOut } from "../net/token.js";
import { SECTIONS } from "../pages/index.js";
import { screen } from "../screen.js";
import { icon } from "./icons.js";
import { banner } from "./layout.js";

const CONNECTION_NAMES = {
  connecting: "Connecting",
  live: "Live",
  reconnecting: "Reconnecting",
  "no-quorum": "No quorum",
  refused: "Not live",
  offline: "Offline",
};

/** @param {import("../lib/route.js").Route} route */
export function shell(route) {
  const links = SECTIONS.map(({ section, name, symbol }) =>
    h("a", { href: address(section), "aria-current": section === route.section && "page" }, icon(symbol), name),
  );
  const brand = h(
    "a.brand",
    { href: address("") },
    h("span.logo", icon("logo")),
    h("span.names", h("strong", "Muster"), h("small", cluster.status?.cluster)),
  );
  return h(
    "div.shell",
    h("header.side", brand, h("nav", { "aria-label": "Pages" }, links), connection(), caller()),
    h("main", { tabindex: -1, "aria-busy": screen.isBehind && "true" }, warning(), screen.view()),
  );
}

function connection() {
  const { state, base } = cluster.connection;
  const replica = cluster.status?.replicas.find(({ http }) => http === base);
  return h(
    "div.connection",
    { role: "status", "aria-label": "Connection", "data-state": state },
    h("span.light"),
    h("span.names", h("strong", CONNECTION_NAMES[state]), replica && h("small", `through ${replica.name}`)),
  );
}

function caller() {
  const { session } = cluster;
  const role = session && (session.administrator ? "Administrator" : session.operator ? "Operator" : "User");
  const title = session?.expires && `Signed in until ${fullTime(session.expires)}`;
  return h(
    "div.caller",
    h("span.names", { title }, h("strong", session?.user), h("small", role)),
    h("button", { onclick: signOut, title: "Sign out", "aria-label": "Sign out" }, icon("leave")),
  );
}

function warning() {
  const since = `Jobs and nodes are shown as of ${timeOfDay(cluster.lostAt)}. The console keeps trying.`;
  const { state, cause } = cluster.connection;
  if (state === "refused") return banner("warn", "Changes show only after a while.", cause);
  if (state === "offline") return banner("bad", "No replica answers.", since);
  if (state === "no-quorum") return banner("bad", "The replicas have no quorum.", `Running jobs go on. ${since}`);
  return screen.staleness && banner("warn", "This page is out of date.", screen.staleness.message);
}
