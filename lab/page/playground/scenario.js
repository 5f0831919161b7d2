// A scenario is a list of commands of the protocol. This turns its report into a trace, and edits into commands.
import { compute } from "../backend.js";

/** @param {string} what @param {string | null | undefined} text @param {number} [least] */
function wholeNumber(what, text, least) {
  const number = /^-?\d+$/.test(text?.trim() ?? "") ? Number(text) : NaN;
  if (Number.isSafeInteger(number) && number >= (least ?? -Infinity)) return number;
  const range = least === undefined ? "" : ` of ${least} or more`;
  throw new Error(`In a scenario, ${what} must be a whole number${range}.`);
}

/** @param {Scenario} scenario @returns {ScenarioDraft} */
export function draftOfScenario(scenario) {
  const { window, lateness = 0 } = scenario.config;
  const flags = { [window.kind]: String(window.gap ?? window.size), lateness: String(lateness) };
  if (window.slide) flags.slide = String(window.slide);
  return { scenario, flags, commands: scenario.commands };
}

/** @param {Flags} flags */
function windowOf({ session, sliding, slide, tumbling }) {
  if (session !== undefined) return { kind: "session", gap: wholeNumber("the gap", session, 1) };
  const size = wholeNumber("the size", sliding ?? tumbling, 1);
  if (sliding === undefined) return { kind: "tumbling", size };
  const window = { kind: "sliding", size, slide: wholeNumber("the slide", slide, 1) };
  if (window.slide > size) throw new Error("The slide must not be longer than the size.");
  return window;
}

/** The request that `retide run` takes for the first `count` steps.
 * @param {ScenarioDraft} draft @param {number} count */
export function requestOf({ scenario, flags, commands }, count) {
  const config = {
    ...scenario.config,
    window: windowOf(flags),
    lateness: wholeNumber("the lateness", flags.lateness || "0", 0),
  };
  return { schema_version: 1, config, commands: commands.slice(0, count) };
}

/** @param {Command} command */
const changesOf = (command) => (command.kind === "transaction" ? command.changes : []);

/** @param {Command} command */
const putsOf = (command) => changesOf(command).flatMap((change) => (change.op === "put" ? [change.event] : []));

/** The names of the values that its events have.
 * @param {Scenario} scenario */
function fieldsOf({ config, commands }) {
  const names = commands.flatMap(putsOf).flatMap(({ fields = [] }) => fields.map(([name]) => name));
  return [...new Set([config.value_field ?? "value", ...names])];
}

/** @param {any} row @returns {TraceRow | null} */
const rowOf = (row) =>
  row
    ? {
        key: [row.key],
        start: row.start,
        end: row.end,
        values: [row.count, row.sum, row.members.join(" ")],
        phase: row.phase,
      }
    : null;

/** @param {ScenarioDraft} draft @returns {Promise<Trace>} */
export async function runScenario(draft) {
  const { scenario, commands } = draft;
  const replay = (/** @type {number} */ count) =>
    compute("replay", new Blob([JSON.stringify(requestOf(draft, count))]));
  const report = await replay(commands.length);
  const fields = fieldsOf(scenario);
  /** @param {ProtocolEvent} event @returns {TraceEvent} */
  function eventOf({ id, key, at, value, fields: pairs = [] }) {
    const values = new Map(pairs.map(([name, text]) => [name, text]));
    if (value !== undefined) values.set("value", String(value));
    return { id, key: [key], time: String(at), values: fields.map((name) => values.get(name) ?? null) };
  }

  /** @type {TraceStep[]} */
  const steps = [];
  for (const [index, command] of commands.entries()) {
    const { status, message, watermark, deltas } = report.steps[index];
    const isApplied = status === "accepted";
    let removes = changesOf(command).flatMap((change) => (change.op === "remove" ? [change.event_id] : []));
    if (command.kind === "forget") {
      // A step does not list the events that it freed, but a report lists those that are left.
      const left = new Set((await replay(index + 1)).events.map((/** @type {ProtocolEvent} */ event) => event.id));
      removes = steps.flatMap(({ puts }) => puts.map(({ id }) => id)).filter((id) => !left.has(id));
    }
    steps.push({
      label: command.id,
      is_edit: !scenario.commands.some(({ id }) => id === command.id),
      status: isApplied ? "applied" : status === "duplicate" ? status : "refused",
      message: isApplied ? "" : message,
      watermark: String(watermark),
      deltas: deltas.map((/** @type {any} */ { before, after }) => ({ before: rowOf(before), after: rowOf(after) })),
      puts: isApplied ? putsOf(command).map(eventOf) : [],
      removes: isApplied ? removes : [],
      refused: isApplied || status === "duplicate" ? [] : putsOf(command).map(eventOf),
    });
  }
  // The verifier takes the numbers in rows as numbers, where the page holds them as text.
  const asNumbers = (/** @type {string} */ name, /** @type {unknown} */ value) =>
    ["start", "end", "count", "min", "max"].includes(name) ? Number(value) : value;
  const lines = report.steps.map((/** @type {object} */ step) => `${JSON.stringify(step, asNumbers)}\n`);
  const { fault, version } = await compute("check", new Blob(lines));
  return {
    keys: ["key"],
    columns: ["count", "sum", "members"],
    fields,
    zone: null,
    steps,
    summary: fault
      ? ""
      : `✓ A View that follows only the changelog reaches version ${version}, and every before-image matches.`,
    warnings: fault ? [`A View that follows the changelog disagrees: ${fault}`] : [],
  };
}

/** @param {Scenario} scenario @param {Edit} edit @returns {Action} */
function actionOf(scenario, edit) {
  if (edit.kind === "retract") return { kind: "transaction", changes: [{ op: "remove", event_id: edit.id }] };
  if (edit.kind !== "put")
    return { kind: edit.kind === "forget" ? "forget" : "watermark", to: wholeNumber("the watermark", edit.to) };
  if (!edit.key[0]) throw new Error("In a scenario, an event needs a key.");
  /** @type {ProtocolEvent} */
  const event = { id: edit.id, key: edit.key[0], at: wholeNumber("a time", edit.time) };
  if (scenario.config.value_field) {
    event.fields = fieldsOf(scenario).flatMap((name, index) =>
      edit.values[index] === null ? [] : [[name, edit.values[index]]],
    );
  } else {
    event.value = wholeNumber("a value", edit.values[0]);
  }
  return { kind: "transaction", changes: [{ op: "put", event }] };
}

/** The draft with an edit after its first `position` steps.
 * @param {ScenarioDraft} draft @param {number} position @param {Edit} edit @param {string} label @returns {ScenarioDraft} */
export function editScenario(draft, position, edit, label) {
  // The protocol takes a command whose id it has seen as a duplicate.
  let id = label;
  for (let nth = 2; draft.commands.some((command) => command.id === id); nth++) id = `${label} (${nth})`;
  return { ...draft, commands: draft.commands.toSpliced(position, 0, { id, ...actionOf(draft.scenario, edit) }) };
}
