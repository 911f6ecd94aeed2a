// Ties the address, the token and the tab's visibility to what is read and drawn. Every module is loaded up front,
// because the replica that served the page may be gone by the time another page is wanted.

import { cluster } from "./cluster.js";
import { render } from "./lib/dom.js";
import { currentRoute } from "./lib/route.js";
import { askOtherTabs, takeFromAddress, token, tokenChanges } from "./net/token.js";
import { pageAt } from "./pages/index.js";
import { signInPage } from "./pages/sign-in.js";
import { screen } from "./screen.js";
import { shell } from "./ui/shell.js";

const root = /** @type {HTMLElement} */ (document.getElementById("console"));

function draw() {
  const route = currentRoute();
  const names = token() ? [pageAt(route).title(route), cluster.status?.cluster] : ["Sign in"];
  document.title = [...names, "Muster"].filter(Boolean).join(" · ");
  render(root, token() ? shell(route) : signInPage());
}

function navigate() {
  if (takeFromAddress() || !token()) return;
  const route = currentRoute();
  if (screen.open(pageAt(route), route)) {
    scrollTo(0, 0);
    root.querySelector("main")?.focus({ preventScroll: true });
  }
}

function begin() {
  document.querySelector("dialog")?.close();
  cluster.forget();
  screen.close();
  if (!token()) return draw();
  navigate();
  if (document.hidden) screen.pause();
  else cluster.follow();
}

cluster.onChange = screen.onChange = draw;
cluster.onEvent = (kind) => screen.noteEvent(kind);
cluster.onRecovery = () => screen.refresh();
tokenChanges.addEventListener("change", begin);
addEventListener("hashchange", navigate);

// A hidden tab costs the cluster nothing, and gives back one of the six connections that a browser allows a host.
document.addEventListener("visibilitychange", () => {
  if (!token()) return;
  if (document.hidden) {
    cluster.pause();
    screen.pause();
  } else {
    cluster.follow();
    screen.refresh();
  }
});

addEventListener("keydown", (event) => {
  const search = root.querySelector("input[type=search]");
  if (event.key === "/" && search instanceof HTMLElement && !document.activeElement?.matches("input")) {
    event.preventDefault();
    search.focus();
  }
});

if (!takeFromAddress()) begin();
if (!token()) askOtherTabs();
