// What is shown without a token.

import { h } from "../lib/dom.js";
import { lossOfToken, signIn } from "../net/token.js";
import { icon } from "../ui/icons.js";
import { banner } from "../ui/layout.js";

/** @param {SubmitEvent} event */
function onsubmit(event) {
  event.preventDefault();
  signIn(String(new FormData(/** @type {HTMLFormElement} */ (event.target)).get("token")));
}

export function signInPage() {
  const input = h("input", { name: "token", type: "password", autocomplete: "off", required: true });
  return h(
    "main.sign-in",
    h(
      "div.card",
      h("span.logo", icon("logo")),
      h("h1", "Sign in to Muster"),
      lossOfToken && banner("warn", "You are signed out.", lossOfToken),
      h("p", "Run this where you submit jobs, and open the link that it prints."),
      h("pre", "muster web"),
      h(
        "form",
        { onsubmit },
        h("label.field", "Or paste the link, or a token", input),
        h("button.button.solid", "Sign in"),
      ),
    ),
  );
}
