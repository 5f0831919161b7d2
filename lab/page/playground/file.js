// A user's file, with the flags of `retide window`. The engine reads it; this only asks.
import { compute } from "../backend.js";

const MAX_FILE_BYTES = 15 << 20;
/** @type {Flags} */
const NO_GUESS = { tumbling: "1h" };
/** The flags that say how a file is read, which `retide inspect` needs too. */
export const INSPECT_FLAGS = ["time", "separator", "input-timezone", "encoding", "missing", "records", "sheet"];
/** The flags that say what an event is. Edits that were made under other values of these would mean something else. */
const EVENT_FLAGS = ["time", "key", "id", "agg"];

/** @param {File} file @param {object} request */
const upload = (file, request) => new Blob([JSON.stringify({ name: file.name, ...request }), "\n", file]);

/** @param {File} file @param {Flags} flags @returns {Promise<Findings>} */
export const inspect = (file, flags) => compute("inspect", upload(file, { flags }));

/** A draft with the flags that `retide inspect` suggests.
 * @param {File} chosen @returns {Promise<FileDraft>} */
export async function draftOfFile(chosen) {
  if (chosen.size > MAX_FILE_BYTES)
    throw new Error("The playground opens files of up to 15 MiB. For this one, use retide window.");
  // A copy, since the browser refuses to read a file that has changed on disk.
  const file = new File([await chosen.arrayBuffer()], chosen.name);
  try {
    const { flags } = await inspect(file, {});
    return { file, flags: flags.length ? Object.fromEntries(flags) : NO_GUESS, edits: [] };
  } catch (error) {
    // A flag such as --encoding may mend this, so the file opens, and the same error is shown beside the flags.
    if (/** @type {Failure} */ (error).isTransient) throw error;
    return { file, flags: NO_GUESS, edits: [] };
  }
}

/** @param {FileDraft} draft @returns {Promise<Trace>} */
export async function runFile({ file, flags, edits }) {
  if (!flags.time) throw new Error("Choose the field that has each record's time.");
  return compute("window", upload(file, { flags, edits, now: Date.now() * 1000 }));
}

/** @param {FileDraft} draft @param {Flags} flags @returns {FileDraft} */
export function reflagFile(draft, flags) {
  const keepsEdits = EVENT_FLAGS.every((name) => flags[name] === draft.flags[name]);
  return { ...draft, flags, edits: keepsEdits ? draft.edits : [] };
}

/** The draft with an edit after the steps `before`.
 * @param {FileDraft} draft @param {TraceStep[]} before @param {Edit} edit @param {string} label @returns {FileDraft} */
export function editFile(draft, before, edit, label) {
  const index = before.filter((step) => step.is_edit).length;
  return { ...draft, edits: draft.edits.toSpliced(index, 0, { ...edit, label, after: before.length - index }) };
}

/** @param {string} word */
const shellWord = (word) => (/^[\w\-./:,=@+]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

/** The command that gives the same rows.
 * @param {FileDraft} draft */
export function commandOf({ file, flags }) {
  const words = Object.entries(flags).map(
    ([name, value]) => `--${name}${value.startsWith("-") ? "=" : " "}${shellWord(value)}`,
  );
  return ["retide window", shellWord(file.name.replace(/^-/, "./-")), ...words].join(" ");
}
