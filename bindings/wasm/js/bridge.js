// The other side of `src/lib.rs`.
import { base64 } from "./wasm.js";

/** A call that failed, or a change that was refused. Nothing changed. */
export class RetideError extends Error {
  /** @param {string} code @param {string} message @param {{refusal?: {id: string | null, row: {key: string | string[], start: number, end: number} | null}, status?: number}} [more] */
  constructor(code, message, more = {}) {
    super(message);
    this.name = "RetideError";
    /** A stable name, such as `final`, `config` or `not-found`. */
    this.code = code;
    /** If the engine refused a change: the event at fault, and the final row that it would have touched. */
    this.refusal = more.refusal;
    /** If a server refused the request: its HTTP status. */
    this.status = more.status;
  }
}

/** @type {{memory: WebAssembly.Memory, retide_buffer(len: number): number, retide_call(head: number): number} | undefined} */
let engine;
const [encoder, decoder] = [new TextEncoder(), new TextDecoder()];

function load() {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
  return /** @type {NonNullable<typeof engine>} */ (new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports);
}

/** JSON would turn these into null, or refuse them.
 * @param {string} name @param {unknown} value */
function exactly(name, value) {
  if (typeof value === "number" && !Number.isFinite(value)) throw new RetideError("invalid", `${name} is ${value}`);
  if (["time", "to", "at"].includes(name) && typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    throw new RetideError("bad-time", `${name} is beyond 2^53, where JavaScript's numbers are not exact`);
  }
  return typeof value === "bigint" ? String(value) : value;
}

/** @param {unknown} value */
export const spell = (value) => (typeof value === "string" ? value : JSON.stringify(value, exactly));

/** @param {object} request @param {string | Uint8Array} [data] @returns {Uint8Array} */
export function callForBytes(request, data = "") {
  engine ??= load();
  const { memory, retide_buffer, retide_call } = engine;
  // Each call may move the memory, so the address comes first.
  const buffer = (/** @type {number} */ len, at = retide_buffer(len) >>> 0) => new Uint8Array(memory.buffer, at, len);
  const [head, rest] = [encoder.encode(spell(request)), typeof data === "string" ? encoder.encode(data) : data];
  const input = buffer(head.length + rest.length);
  input.set(head);
  input.set(rest, head.length);
  const len = retide_call(head.length);
  const answer = buffer(Math.abs(len)).slice();
  if (len >= 0) return answer;
  const { code, message, refusal } = JSON.parse(decoder.decode(answer));
  throw new RetideError(code, message, { refusal });
}

/** @param {object} request @param {string | Uint8Array} [data] */
export const callForText = (request, data) => decoder.decode(callForBytes(request, data));

/** @param {object} request @param {string | Uint8Array} [data] @returns {any} */
export const call = (request, data) => JSON.parse(callForText(request, data));
