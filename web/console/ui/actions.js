// Changes: asking first, making them, and saying how they went.

import { h, render } from "../lib/dom.js";
import { change } from "../net/api.js";
import { screen } from "../screen.js";
import { icon } from "./icons.js";

const NOTICE_MS = 5000;
const notices = /** @type {HTMLElement} */ (document.getElementById("notices"));
let noticeTimer = 0;
let isChanging = false;

/** A failure stays until it is dismissed. @param {"good" | "bad" | "plain"} tone @param {string} text */
function notify(tone, text) {
  const dismiss = () => render(notices, null);
  const symbol = tone === "good" ? "check" : tone === "bad" ? "alert" : "again";
  const close = h("button", { onclick: dismiss, "aria-label": "Dismiss" }, icon("cross"));
  render(notices, h("div.notice", { "data-tone": tone }, icon(symbol), h("p", text), close));
  clearTimeout(noticeTimer);
  if (tone === "good") noticeTimer = setTimeout(dismiss, NOTICE_MS);
}

/** @param {string} success @param {Parameters<typeof change>} request */
export async function perform(success, ...request) {
  if (isChanging) return;
  isChanging = true;
  notify("plain", "Working…");
  await change(...request).then(
    () => notify("good", success),
    ({ status, message }) => {
      const isUnknown = status === 0 || status >= 500;
      notify("bad", isUnknown ? `${message}. The change may or may not have been made.` : message);
    },
  );
  isChanging = false;
  await screen.refresh();
}

/**
 * @param {{ title: string, text: string, yes: string, no: string, field?: string }} question
 * @returns {Promise<string | null>} What was typed in the field, or null for no
 */
export function ask({ title, text, yes, no, field }) {
  const dialog = document.body.appendChild(document.createElement("dialog"));
  dialog.ariaLabel = title;
  /** @type {string | null} */
  let answer = null;
  const onsubmit = (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    answer = dialog.querySelector("input")?.value ?? "";
    dialog.close();
  };
  const buttons = [
    h("button.button", { type: "button", onclick: () => dialog.close() }, no),
    h("button.button.danger.solid", yes),
  ];
  const input = field && h("label.field", field, h("input", { required: true, pattern: ".*\\S.*" }));
  render(dialog, h("form", { onsubmit }, h("h2", title), h("p", text), input, h("div.actions", buttons)));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(answer);
    };
  });
}
