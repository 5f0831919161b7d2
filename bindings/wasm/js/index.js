import { call, callForBytes, callForText, spell } from "./bridge.js";

export { RetideError } from "./bridge.js";
export { Client } from "./client.js";

/**
 * @typedef {number | string} Span Ticks, or a duration such as `"30m"` or `"1mo"`, which makes times microseconds.
 * @typedef {string | string[]} Key
 * @typedef {{id?: string, key?: Key, time: number, fields?: Record<string, number | bigint | string | null>}} Event
 * @typedef {({put: Event} | {remove: string}) & {revision?: number | bigint | string}} Change
 * @typedef {{before: Row | null, after: Row | null}} Delta
 * @typedef {{version: number, watermark: number | null, deltas: Delta[], stale: string[]}} Outcome
 * @typedef {{kind: "upsert" | "terminal", time: number}} Mark
 */

/**
 * @typedef {object} Row
 * @property {Key} key
 * @property {number} start
 * @property {number} end
 * @property {"open" | "closing" | "final"} phase
 * @property {Record<string, number | string | null>} values By column. Counts are numbers, and measures are exact decimal strings.
 * @property {string[]} members Empty unless the settings ask for them.
 */

/**
 * @typedef {object} Settings The flags of `retide window`. Give one of `tumbling`, `sliding` and `session`.
 * @property {Span} [tumbling]
 * @property {Span} [sliding]
 * @property {Span} [slide]
 * @property {Span} [session]
 * @property {Span} [cut]
 * @property {Span} [offset]
 * @property {Span} [lateness]
 * @property {Span} [remember]
 * @property {string} [timezone]
 * @property {string} [anchor]
 * @property {string[]} [agg] Such as `["count", "sum:cents"]`.
 * @property {number} [triggerCount]
 * @property {boolean} [members]
 * @property {boolean} [appendOnly] Events then need no id, and cannot be corrected.
 */

const collected = new FinalizationRegistry((handle) => call({ call: "free", handle }));
/** @type {WeakMap<object, number>} */
const handles = new WeakMap();

/** @param {object} owner @param {number} handle */
function own(owner, handle) {
  handles.set(owner, handle);
  collected.register(owner, handle);
}

/** @param {object} owner @param {string} name @param {object} [more] */
const on = (owner, name, more) => ({ call: name, handle: handles.get(owner), ...more });

/** Windows that can be corrected. A change that is refused throws a `RetideError`, and changes nothing. */
export class Engine {
  /** @param {Settings} settings @param {Uint8Array} [snapshot] From an engine with the same settings. */
  constructor(settings, snapshot) {
    own(
      this,
      call({ call: "newEngine", settings, seed: Math.floor(Math.random() * 2 ** 32), restores: !!snapshot }, snapshot),
    );
  }

  /** Applies all the changes or none.
   * @param {Change[]} changes @returns {Outcome} */
  apply(changes) {
    return call(on(this, "apply", { changes }));
  }

  /** Inserts an event, or replaces the one with its id.
   * @param {Event} event */
  put(event) {
    return this.apply([{ put: event }]);
  }

  /** @param {string} id */
  remove(id) {
    return this.apply([{ remove: id }]);
  }

  /** Raises the watermark.
   * @param {number} to @returns {Outcome} */
  advance(to) {
    return call(on(this, "advance", { to, forgets: false }));
  }

  /** Raises the watermark, and frees the rows that are final and their events.
   * @param {number} to @returns {Outcome} */
  forget(to) {
    return call(on(this, "advance", { to, forgets: true }));
  }

  /** @returns {Row[]} */
  rows() {
    return call(on(this, "rows"));
  }

  /** @returns {number} */
  get version() {
    return call(on(this, "position"))[0];
  }

  /** @returns {number | null} */
  get watermark() {
    return call(on(this, "position"))[1];
  }

  snapshot() {
    return callForBytes(on(this, "snapshot"));
  }

  /** Gives its memory back now, instead of when it is collected. */
  free() {
    call(on(this, "free"));
  }
}

/** The rows that a changelog folds to. It throws at a gap, a stale before-image or an altered final row.
 * @template [R=Row] */
export class View {
  constructor() {
    own(this, call({ call: "newView" }));
  }

  /** Takes an engine's outcome, or an accepted step of the protocol.
   * @param {{version: number, watermark: number | null, deltas: {before?: R | null, after?: R | null}[]}} outcome */
  apply(outcome) {
    call(on(this, "fold", { outcome }));
  }

  /** @returns {R[]} */
  rows() {
    return call(on(this, "rows"));
  }

  /** @returns {number} */
  get version() {
    return call(on(this, "position"))[0];
  }

  /** Gives its memory back now, instead of when it is collected. */
  free() {
    call(on(this, "free"));
  }
}

/** @param {string} name @returns {{(request: string): string, (request: object): any}} */
const protocol = (name) => (/** @type {string | object} */ request) =>
  (typeof request === "string" ? callForText : call)({ call: name }, spell(request));

/** Runs a request of the command protocol. JSON text gives JSON text, in which 64-bit integers stay exact. */
export const run = protocol("run");

/** Goes on from a checkpoint. */
export const resume = protocol("resume");

/** The command protocol, a command at a time. */
export class Stream {
  /** @param {object} config */
  constructor(config) {
    own(this, call({ call: "newStream" }));
    call(on(this, "answer"), spell({ config }));
  }

  /** Gives the command's step.
   * @param {object} command @returns {any} */
  answer(command) {
    return call(on(this, "answer"), spell(command));
  }

  /** @returns {object} */
  checkpoint() {
    return call(on(this, "snapshot"));
  }

  /** Gives its memory back now, instead of when it is collected. */
  free() {
    call(on(this, "free"));
  }
}

/** The latest-state rule: what becomes of `incoming`, whatever order the two arrived in.
 * @param {Mark | null | undefined} stored @param {Mark} incoming
 * @returns {"applied" | "refreshed" | "stale" | "blocked-by-terminal"} */
export function decide(stored, incoming) {
  const pair = (/** @type {Mark} */ { kind, time }) => [kind, time];
  return call({ call: "decide", stored: stored && pair(stored), incoming: pair(incoming) });
}
