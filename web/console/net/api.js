// Calls to the REST API. One that a replica cannot serve goes to the next.

import { setClock } from "../lib/clock.js";
import { candidates, prefer, whenAbandoned } from "./replicas.js";
import { drop, token } from "./token.js";

const ATTEMPT_MS = 30_000;
/** After this, no further round of the replicas is begun. It outlasts an election. */
const PATIENCE_MS = 8000;
const PAUSE_MS = 500;
const LARGEST_PAGE = 5000;

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

export class Failure extends Error {
  /** @param {number} status 0 if nobody answered @param {string} message @param {string[]} [details] */
  constructor(status, message, details = []) {
    super([message, ...details].join(": "));
    this.status = status;
  }

  /** Asking again would not help. */
  get isRefusal() {
    return this.status >= 400 && this.status < 500 && this.status !== 429;
  }
}

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * One request to one replica. It throws a `Failure` for any answer but success.
 * @param {string} base @param {string} path @param {RequestInit & { signal: AbortSignal }} request
 */
export async function send(base, path, request) {
  const used = token();
  const response = await fetch(`${base}/api/v1${path}`, {
    ...request,
    headers: { ...request.headers, Authorization: `Bearer ${used}` },
    signal: AbortSignal.any([request.signal, whenAbandoned(base)]),
  });
  if (response.ok) return response;
  if (response.status === 401 && used === token()) drop("The token is unknown, has expired or has been revoked.");
  /** @type {Api.Problem} */
  const { message, details } = await response.json();
  throw new Failure(response.status, message, details);
}

/** @param {string} path @param {RequestInit} request */
async function call(path, request) {
  const deadline = performance.now() + PATIENCE_MS;
  let failure = new Failure(0, "No replica answers");
  do {
    for (const base of candidates()) {
      const signal = AbortSignal.any([AbortSignal.timeout(ATTEMPT_MS), ...(request.signal ? [request.signal] : [])]);
      try {
        const response = await send(base, path, { ...request, signal });
        const answer = response.status === 204 ? null : await response.json();
        prefer(base);
        return answer;
      } catch (error) {
        request.signal?.throwIfAborted();
        if (!(error instanceof Failure)) continue;
        failure = error;
        // A busy replica has asked for less work, which is not to be taken to the others.
        if (error.status === 429) break;
        if (error.status !== 503) throw error;
      }
    }
    await pause(failure.status === 429 ? 4 * PAUSE_MS : PAUSE_MS);
  } while (performance.now() < deadline);
  throw failure;
}

/**
 * @template {keyof Api.Answers} Path
 * @param {Path} path @param {AbortSignal} signal @param {Query} [query]
 * @returns {Promise<Api.Answers[Path]>}
 */
export async function read(path, signal, query = {}) {
  const given = Object.entries(query).flatMap(([name, value]) => (value || value === 0 ? [[name, `${value}`]] : []));
  const answer = await call(given.length ? `${path}?${new URLSearchParams(given)}` : path, { signal });
  if (answer.now) setClock(answer.now);
  return answer;
}

/** @param {AbortSignal} signal */
export async function readAllNodes(signal) {
  let page = await read("/nodes", signal, { limit: LARGEST_PAGE });
  const nodes = page.nodes;
  while (page.next) {
    page = await read("/nodes", signal, { limit: LARGEST_PAGE, after: page.next });
    nodes.push(...page.nodes);
  }
  return nodes;
}

/** Null for what `PrivateData` keeps from the caller. @template T @param {Promise<T>} reading */
export function unlessPrivate(reading) {
  return reading.catch((error) => (error.status === 403 ? null : Promise.reject(error)));
}

/** Every attempt has the same key, so the change is made once. @param {string} method @param {string} path @param {object} [body] */
export async function change(method, path, body) {
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-");
  const headers = { "Idempotency-Key": key, "Content-Type": "application/json" };
  await call(path, { method, headers, body: JSON.stringify(body) });
}
