// Calls the inventory's API. Every call has a timeout.

const TIMEOUT_MS = 10_000;
/** The header Date has whole seconds and takes time to arrive, so a smaller difference between clocks is ignored. */
const MIN_CLOCK_OFFSET_MS = 30_000;
let clockOffset = 0;

/** An error reply from the API, as opposed to a network failure. */
export class ApiError extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Whether `error` is a reply with one of these statuses.
 * @param {unknown} error
 * @param {number[]} statuses
 */
export const hasStatus = (error, ...statuses) => error instanceof ApiError && statuses.includes(error.status);

/** @param {string} token */
export const useToken = (token) => sessionStorage.setItem("token", token.replace(/[^\x21-\x7e]/g, ""));

/** The time on the inventory's clock, in milliseconds. Deadlines use it, because the browser's may be wrong. */
export const serverTime = () => Date.now() + clockOffset;

/**
 * Sends a request, and returns as soon as the headers of a successful reply arrive.
 * @param {string} path
 * @param {RequestInit & {signal: AbortSignal}} options The caller must abort the signal if the reply takes too long.
 */
export async function send(path, options) {
  const token = sessionStorage.getItem("token");
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  // Chromium's cache would make a request wait for an earlier one with the same URL, even one from another tab.
  const response = await fetch(`api/v1/${path}`, { ...options, headers, cache: "no-store" });
  const offset = Date.parse(response.headers.get("date") ?? "") - Date.now();
  clockOffset = Math.abs(offset) > MIN_CLOCK_OFFSET_MS ? offset : 0;
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, problem.message ?? `HTTP status ${response.status}`);
}

/**
 * Sends a request, and returns the JSON of its reply. The timeout covers both.
 * @template Reply
 * @param {string} path
 * @param {RequestInit & {signal: AbortSignal, timeoutMs?: number, onStale?: () => void}} options `onStale` is called
 *   if the reply comes from a cache that has lost its connection to the cluster.
 * @returns {Promise<Reply>}
 */
export async function call(path, { signal, timeoutMs = TIMEOUT_MS, onStale, ...options }) {
  const timeout = AbortSignal.timeout(timeoutMs);
  try {
    const response = await send(path, { ...options, signal: AbortSignal.any([signal, timeout]) });
    if (response.headers.has("warning")) onStale?.();
    return await response.json();
  } catch (error) {
    throw timeout.aborted ? new ApiError(504, `The inventory did not answer within ${timeoutMs / 1000} s.`) : error;
  }
}

/**
 * Says why a call has failed.
 * @param {unknown} error
 */
export const explain = (error) => (error instanceof ApiError ? error.message : "The inventory cannot be reached.");
