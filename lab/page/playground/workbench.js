// The playground's state: a draft, its trace, the step that is looked at, and the drafts that undo and redo lead to.
//
// A draft runs once, whole. Moving between its steps only folds the trace, and asks nothing of the engine.
import { sentence } from "../common/widgets.js";
import { editFile, reflagFile, runFile } from "./file.js";
import { editScenario, runScenario } from "./scenario.js";
import { keep, restore } from "./storage.js";

const MAX_UNDO = 100;

/** @typedef {{draft: Draft, position: number}} Place */

/** @param {Draft} draft */
const run = (draft) => ("file" in draft ? runFile(draft) : runScenario(draft));

/** @param {unknown} error */
const messageOf = (error) => sentence(/** @type {Error} */ (error).message);

/** @param {Edit} edit */
function labelOf(edit) {
  if (edit.kind === "put") return `put ${edit.id} at ${edit.time}`;
  if (edit.kind === "retract") return `retract ${edit.id}`;
  return `${edit.kind === "forget" ? "advance and forget" : "advance"} to ${edit.to}`;
}

/** The delay that is suggested for a sorted file makes most of its rows final, so a refusal points to that control.
 * @param {Draft} draft @param {TraceStep} step */
function refusalOf({ flags }, { message }) {
  const refusal = sentence(`Refused: ${message}`);
  const mayBeDelay = !!flags["max-delay"] && message.includes("final row");
  return mayBeDelay ? `${refusal} Delay makes rows final as the file is read, so try clearing or raising it.` : refusal;
}

/** The rows and the events after the first `position` steps. Rows are in no particular order.
 * @param {Trace} trace @param {number} position @returns {Moment} */
export function momentOf({ steps }, position) {
  const rows = new Map();
  const events = new Map();
  const identity = (/** @type {TraceRow} */ row) => JSON.stringify([row.key, row.start, row.end]);
  for (const { deltas, puts, removes } of steps.slice(0, position)) {
    for (const { before, after } of deltas) {
      if (after) rows.set(identity(after), after);
      else if (before) rows.delete(identity(before));
    }
    removes.forEach((id) => events.delete(id));
    puts.forEach((event) => events.set(event.id, event));
  }
  const step = steps[position - 1];
  return { rows: [...rows.values()], events: [...events.values()], watermark: step?.watermark ?? null, step };
}

export class Workbench {
  /** @type {Draft | undefined} */
  draft;
  /** It is always of `draft`. If that could not run there is none, and `failure` says why.
   * @type {Trace | undefined} */
  trace;
  failure = "";
  position = 0;
  /** @type {Place[]} */
  past = [];
  /** @type {Place[]} */
  future = [];
  /** Why the last thing that the user tried changed nothing. */
  problem = "";
  /** How many actions are waiting or under way. They run one at a time. */
  pending = 0;
  #queue = Promise.resolve();

  /** @param {string} name What the draft is kept under. @param {() => void} onChange */
  constructor(name, onChange) {
    this.name = name;
    this.onChange = onChange;
  }

  /** Runs an action after those before it, and says whether it succeeded.
   * @param {() => Promise<void> | void} action @returns {Promise<boolean>} */
  #enqueue(action) {
    this.pending += 1;
    this.onChange();
    const done = this.#queue.then(async () => {
      let isDone = false;
      try {
        await action();
        isDone = true;
        this.problem = "";
        await this.#keep();
      } catch (error) {
        this.problem = `${messageOf(error)} Nothing changed.`;
      }
      this.pending -= 1;
      this.onChange();
      return isDone;
    });
    this.#queue = done.then(() => {});
    return done;
  }

  async #keep() {
    const { draft, position, past, future } = this;
    // A scenario that is as it came is not kept, so that a later release can change it.
    const isWorthKeeping = draft && ("file" in draft || past.length || future.length);
    try {
      await keep(this.name, isWorthKeeping ? { draft, position, past, future } : undefined);
    } catch {
      if (isWorthKeeping) this.problem = "This browser cannot store your work, so a reload would discard it.";
    }
  }

  /** @param {Place} place */
  async #show({ draft, position }) {
    /** @type {Trace | undefined} */
    let trace;
    let failure = "";
    try {
      trace = await run(draft);
    } catch (error) {
      failure = messageOf(error);
    }
    Object.assign(this, { draft, trace, failure, position: Math.min(position, trace?.steps.length ?? Infinity) });
  }

  /** @returns {Place[]} */
  #here() {
    return this.draft ? [{ draft: this.draft, position: this.position }] : [];
  }

  /** Makes where it was a place that undo returns to.
   * @param {Place[]} before */
  #remember(before) {
    this.past = [...this.past, ...before].slice(-MAX_UNDO);
    this.future = [];
  }

  /** Starts from what was kept, or else from `draft`.
   * @param {Draft} [draft] */
  start(draft) {
    return this.#enqueue(async () => {
      // A browser without storage has nothing to restore, and keeping the first change will report that.
      const kept = await restore(this.name).catch(() => undefined);
      if (kept) Object.assign(this, { past: kept.past, future: kept.future });
      if (kept || draft) await this.#show(kept ?? { draft, position: Infinity });
    });
  }

  /** Starts afresh from another draft, or from none, with nothing to undo.
   * @param {() => Promise<Draft | undefined>} make */
  open(make) {
    return this.#enqueue(async () => {
      const draft = await make();
      if (draft) await this.#show({ draft, position: Infinity });
      else Object.assign(this, { draft, trace: undefined, failure: "" });
      Object.assign(this, { past: [], future: [] });
    });
  }

  /** Goes on to another draft, even if that cannot run, so that its flags can be put right one at a time.
   * @param {(draft: Draft) => Draft} change */
  revise(change) {
    return this.#enqueue(async () => {
      const before = this.#here();
      await this.#show({ draft: change(before[0].draft), position: Infinity });
      this.#remember(before);
    });
  }

  /** @param {(flags: Flags) => Flags} change */
  reflag(change) {
    return this.revise((draft) => {
      const flags = change(draft.flags);
      return "file" in draft ? reflagFile(draft, flags) : { ...draft, flags };
    });
  }

  /** Adds a step after the one that is looked at. Later steps stay, and run after it. If it is refused, nothing changes.
   * @param {Edit} edit */
  edit(edit) {
    return this.#enqueue(async () => {
      const { draft, trace, position } = this;
      if (!draft || !trace) return;
      const before = this.#here();
      const edited =
        "file" in draft
          ? editFile(draft, trace.steps.slice(0, position), edit, labelOf(edit))
          : editScenario(draft, position, edit, labelOf(edit));
      const result = await run(edited);
      const step = result.steps[position];
      if (step.status === "refused") throw new Error(refusalOf(draft, step));
      Object.assign(this, { draft: edited, trace: result, position: position + 1 });
      this.#remember(before);
    });
  }

  /** @param {"past" | "future"} from @param {"past" | "future"} to */
  #travel(from, to) {
    return this.#enqueue(async () => {
      const place = this[from].at(-1);
      if (!place) return;
      const before = this.#here();
      await this.#show(place);
      this[from] = this[from].slice(0, -1);
      this[to] = [...this[to], ...before];
    });
  }

  undo() {
    return this.#travel("past", "future");
  }

  redo() {
    return this.#travel("future", "past");
  }

  retry() {
    return this.#enqueue(() => this.#show(this.#here()[0]));
  }

  /** @param {number} position */
  go(position) {
    this.position = Math.max(0, Math.min(position, this.trace?.steps.length ?? 0));
    this.problem = "";
    this.onChange();
  }
}
