// Requests and server-sent events for the generated client.
import { RetideError } from "./bridge.js";
import { parseExactly } from "./exact.js";

/** @typedef {{signal?: AbortSignal}} CallOptions */
/** @typedef {{method: string, path: string, query?: object, headers?: object, body?: unknown} & CallOptions} Call */

const RETRY_MS = 500;

/** A path's part. URLs take `.` and `..` as directions, however they are escaped.
 * @param {string} text */
export function part(text) {
  if (["", ".", ".."].includes(text)) throw new RetideError("invalid", `a name in a URL cannot be "${text}"`);
  return encodeURIComponent(text);
}

/** @param {object} [values] @returns {[string, string][]} */
const pairs = (values = {}) =>
  Object.entries(values).flatMap(([name, value]) =>
    [value ?? []].flat().map((one) => /** @type {[string, string]} */ ([name, String(one)])),
  );

/** @param {Response} response @returns {AsyncGenerator<Record<string, string>>} */
async function* events(response) {
  const reader = /** @type {ReadableStream<BufferSource>} */ (response.body)
    .pipeThrough(new TextDecoderStream())
    .getReader();
  try {
    for (let rest = "", read = await reader.read(); !read.done; read = await reader.read()) {
      const blocks = (rest + read.value).split("\n\n");
      rest = blocks.pop() ?? "";
      for (const block of blocks)
        yield Object.fromEntries([...block.matchAll(/^(\w+): ?([^\n]*)/gm)].map((field) => field.slice(1)));
    }
  } finally {
    await reader.cancel().catch(() => {});
  }
}

export class Transport {
  /** @param {string} url @param {{token?: string, fetch?: typeof globalThis.fetch, exactNumbers?: boolean}} options */
  constructor(url, { token, fetch = globalThis.fetch, exactNumbers = false }) {
    /** @type {(json: string) => any} */
    this.parse = exactNumbers ? parseExactly : JSON.parse;
    /** @param {Call} call */
    this.send = async ({ method, path, query, headers, body, signal }) => {
      const isRaw = body === undefined || typeof body === "string" || body instanceof Uint8Array;
      const response = await fetch(`${url.replace(/\/$/, "")}${path}?${new URLSearchParams(pairs(query))}`, {
        method,
        signal,
        headers: pairs({
          ...headers,
          authorization: token && `Bearer ${token}`,
          "content-type": isRaw ? undefined : "application/json",
        }),
        body: isRaw ? /** @type {BodyInit | undefined} */ (body) : JSON.stringify(body),
      });
      if (response.ok) return response;
      const problem = await response.json().catch(() => ({ code: "unavailable", detail: response.statusText }));
      throw new RetideError(problem.code, problem.detail, { status: response.status });
    };
  }

  /** @param {Call} call @returns {Promise<any>} */
  async request(call) {
    const response = await this.send(call);
    if (response.status === 204) return undefined;
    const text = await response.text();
    return response.headers.get("content-type") === "application/json" ? this.parse(text) : text;
  }

  /** Reconnects after its last event until it is aborted or refused.
   * @param {Call} call @param {unknown} [missed] What stands where events may be missing. @returns {AsyncGenerator<any>} */
  async *follow(call, missed) {
    /** @type {Record<string, unknown>} */
    const headers = { ...call.headers, accept: "text/event-stream" };
    for (let wasOpen = false; !call.signal?.aborted; await new Promise((resolve) => setTimeout(resolve, RETRY_MS))) {
      try {
        const response = await this.send({ ...call, headers });
        if (wasOpen && missed) yield missed;
        wasOpen = true;
        for await (const { event, id, data } of events(response)) {
          if (event === "problem") {
            const problem = JSON.parse(data);
            throw new RetideError(problem.code, problem.detail, problem);
          }
          headers["Last-Event-ID"] = id ?? headers["Last-Event-ID"];
          if (data) yield event === "missed" ? missed : this.parse(data);
        }
      } catch (error) {
        if (error instanceof RetideError && ![429, 502, 503].includes(error.status ?? 0)) throw error;
      }
    }
  }
}
