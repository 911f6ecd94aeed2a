// The page that is open, and what was last read for it.

import { Refresher } from "./lib/refresher.js";
import { failed, loading } from "./ui/placeholders.js";

/** @import { Child } from "./lib/dom.js" */
/** @import { Route } from "./lib/route.js" */
/** @import { Failure } from "./net/api.js" */

/**
 * @template Data
 * @typedef {object} Page
 * @property {(route: Route) => string} title
 * @property {RegExp} events The kinds that may change it
 * @property {(route: Route, signal: AbortSignal) => Promise<Data>} load
 * @property {(data: Data, route: Route) => Child} view
 * @property {(placeholder: Child, route: Route) => Child} [frame] What surrounds the placeholder while there is no data
 * @property {boolean} [filtersItself] Its options need no new read
 * @property {boolean} [showsStatus] Its view reads `cluster`, and so is never reused
 */

const QUIET_GAP_MS = 15_000;

class Screen {
  /** @type {{ page: Page<any>, route: Route } | null} */
  #open = null;
  /** @type {unknown} */
  #data;
  /** @type {Child} */
  #view;
  #refresher = new Refresher((signal) => this.#load(signal), QUIET_GAP_MS);

  /** Of the last read. @type {Failure | null} */
  #failure = null;
  /** What is shown was read for other options. */
  isBehind = false;
  onChange = () => {};

  /** Returns whether that is another page, and not this one with other options. @param {Page<any>} page @param {Route} route */
  open(page, route) {
    const isNew = this.#open?.page !== page || this.#open.route.item !== route.item;
    if (isNew) this.close();
    this.#open = { page, route };
    if (isNew || !page.filtersItself) {
      this.isBehind = !isNew;
      this.refresh();
    }
    this.#changed();
    return isNew;
  }

  close() {
    this.pause();
    [this.#open, this.#data, this.#failure, this.#view] = [null, undefined, null, undefined];
  }

  pause() {
    this.#refresher.stop();
  }

  refresh() {
    return this.#refresher.restart();
  }

  /** @param {string} kind */
  noteEvent(kind) {
    if (["gap", "config_changed"].includes(kind) || this.#open?.page.events.test(kind)) this.#refresher.noteChange();
  }

  /** Why what is shown could not be brought up to date. */
  get staleness() {
    return this.#data === undefined ? null : this.#failure;
  }

  /** The same value until something changes, which spares a map of 10,000 nodes from being compared again. */
  view() {
    if (!this.#open) return null;
    const { page, route } = this.#open;
    if (this.#data === undefined) {
      const placeholder = this.#failure ? failed(this.#failure, () => this.refresh()) : loading();
      return page.frame?.(placeholder, route) ?? placeholder;
    }
    if (!this.#view || page.showsStatus) this.#view = page.view(this.#data, route);
    return this.#view;
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    if (!this.#open) return;
    const [result] = await Promise.allSettled([this.#open.page.load(this.#open.route, signal)]);
    if (signal.aborted) return;
    this.#failure = result.status === "rejected" ? result.reason : null;
    if (result.status === "fulfilled") this.#data = result.value;
    else if (result.reason.isRefusal || this.isBehind) this.#data = undefined;
    this.isBehind = false;
    this.#changed();
  }

  #changed() {
    this.#view = undefined;
    this.onChange();
  }
}

export const screen = new Screen();
