// Requests to the server. Every failure becomes a `RequestError` with a message that is fit to show.
import { parseExactly } from "./exact.js";
import { queryOf } from "./route.js";

const DEFAULT_TIMEOUT_MS = 300_000;
const events = new EventTarget();

export class RequestError extends Error {
  /** @param {string} message @param {number} status It is 0 if no answer came. */
  constructor(message, status) {
    super(message);
    this.status = status;
    /** Whether the same request may succeed later. */
    this.isTransient = [0, 408, 429].includes(status) || status >= 500;
  }
}

export const token = () => sessionStorage.getItem("token") ?? "";

/** @param {string} value */
export const setToken = (value) => sessionStorage.setItem("token", value);

/** Calls `listener` whenever the server refuses the token, until the returned function is called.
 * @param {() => void} listener */
export function onUnauthorized(listener) {
  events.addEventListener("unauthorized", listener);
  return () => events.removeEventListener("unauthorized", listener);
}

/** A GET, or with a body a POST.
 * @param {string} path
 * @param {{query?: Query, body?: BodyInit, signal?: AbortSignal, timeoutMs?: number, bearer?: string}} [options]
 * @returns {Promise<any>} */
export async function request(
  path,
  { query = {}, body, signal, timeoutMs = DEFAULT_TIMEOUT_MS, bearer = token() } = {},
) {
  const timeout = AbortSignal.timeout(timeoutMs);
  let response, text;
  try {
    response = await fetch(path + queryOf(query), {
      method: body === undefined ? "GET" : "POST",
      body,
      headers: bearer ? { authorization: `Bearer ${bearer}` } : {},
      signal: signal ? AbortSignal.any([signal, timeout]) : timeout,
      cache: "no-store",
    });
    text = await response.text();
  } catch {
    throw new RequestError(timeout.aborted ? "The server does not answer." : "The server cannot be reached.", 0);
  }
  if (response.status === 401 && path !== "v1/access") events.dispatchEvent(new Event("unauthorized"));
  let answer;
  try {
    answer = parseExactly(text);
  } catch {
    // A proxy's page of HTML, for instance.
    if (response.ok) throw new RequestError("The server's answer cannot be read.", 0);
  }
  if (response.ok) return answer;
  throw new RequestError(answer?.detail ?? `The server is not available (status ${response.status}).`, response.status);
}
