// The cluster's clock. The browser's may be wrong, so it only measures the time since the last answer.

let offset = Date.now() / 1000 - performance.now() / 1000;

/** @param {number} seconds */
export function setClock(seconds) {
  offset = seconds - performance.now() / 1000;
}

export const now = () => Math.floor(offset + performance.now() / 1000);
