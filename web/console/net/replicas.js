// Which replica to ask. The page's own comes first, and after that whichever last answered.

let bases = [location.origin];
let preferred = location.origin;
/** @type {Map<string, AbortController>} */
const calls = new Map();

/** @param {Api.Replica[]} replicas */
export function learn(replicas) {
  // The page's own address stays, since behind a proxy or a tunnel it is the only one that works.
  bases = [...new Set([location.origin, ...replicas.map((replica) => replica.http)])];
}

/** All of them, in the order in which to try. */
export function candidates() {
  const first = Math.max(bases.indexOf(preferred), 0);
  return [...bases.slice(first), ...bases.slice(0, first)];
}

/** @param {string} base */
export function prefer(base) {
  preferred = base;
}

/** For a replica that hangs: calls that wait for it go elsewhere at once. @param {string} base */
export function abandon(base) {
  if (preferred === base) preferred = candidates()[1] ?? base;
  calls.get(base)?.abort();
  calls.delete(base);
}

/** @param {string} base */
export function whenAbandoned(base) {
  const controller = calls.get(base) ?? new AbortController();
  calls.set(base, controller);
  return controller.signal;
}
