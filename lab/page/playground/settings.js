// The controls for a draft's flags. Each is labelled with its flag, since that is what an error message will name.
import { Choice, Field } from "../common/widgets.js";
import { h } from "../vendor/preact.js";

const KINDS = ["tumbling", "sliding", "session"];

/** @typedef {{flags: Flags, onChange: (change: (flags: Flags) => Flags) => unknown}} Flagging */

/** @param {string} label @param {string} flag */
const labelOf = (label, flag) => [label, " ", h("code", null, `--${flag}`)];

/** The makers of controls. Emptying a control removes its flag, unless that says which kind of window it is.
 * @param {Flagging} flagging */
function controls({ flags, onChange }) {
  const set = (/** @type {string} */ flag) => (/** @type {string} */ value) =>
    onChange((old) =>
      Object.fromEntries(
        Object.entries({ ...old, [flag]: value }).filter(([name, text]) => text || KINDS.includes(name)),
      ),
    );
  return {
    set,
    /** @param {string} label @param {string} flag */
    text: (label, flag, placeholder = "", wide = false) =>
      h(Field, {
        label: labelOf(label, flag),
        value: flags[flag] ?? "",
        placeholder,
        wide,
        onCommit: (text) => set(flag)(text.trim()),
      }),
    /** @param {string} label @param {string} flag @param {string[][]} options */
    choice: (label, flag, options) =>
      h(Choice, { label: labelOf(label, flag), value: flags[flag] ?? "", options, onCommit: set(flag) }),
  };
}

/** @param {Flagging} flagging */
function WindowControls(flagging) {
  const { flags, onChange } = flagging;
  const { text } = controls(flagging);
  const kind = KINDS.find((name) => name in flags) ?? "tumbling";
  /** @param {string} chosen */
  const onCommit = (chosen) =>
    onChange((old) => {
      const size = KINDS.map((name) => old[name]).find(Boolean) ?? "";
      const others = Object.entries(old).filter(([name]) => !KINDS.includes(name) && name !== "slide");
      return { ...Object.fromEntries(others), [chosen]: size, ...(chosen === "sliding" && { slide: size }) };
    });
  return [
    h(Choice, { label: "Window", value: kind, options: KINDS.map((name) => [name]), onCommit }),
    text(kind === "session" ? "Gap" : "Size", kind),
    kind === "sliding" && text("Slide", "slide"),
  ];
}

/** @param {Flagging} flagging */
export const ScenarioSettings = (flagging) =>
  h("div", { class: "filters settings" }, WindowControls(flagging), controls(flagging).text("Lateness", "lateness"));

/** @param {Flagging & {findings?: Findings, hasFailed: boolean}} props */
export function FileSettings({ findings, hasFailed, ...flagging }) {
  const { set, text, choice } = controls(flagging);
  const fields = (findings?.fields ?? []).map(({ name, samples }) => [
    name,
    `${name} (${samples.join(", ").slice(0, 60)})`,
  ]);
  const optional = [["", "none"], ...fields];
  const keys = flagging.flags.key?.split(",") ?? [];
  /** @param {string} value @param {number} index */
  const keyChoice = (value, index) =>
    h(Choice, {
      label: index ? `Key, part ${index + 1}` : labelOf("Key", "key"),
      value,
      options: optional,
      onCommit: (name) => set("key")(keys.toSpliced(index, 1, name).filter(Boolean).join(",")),
    });
  const detected = (/** @type {string[]} */ values) => [["", "detected"], ...values.map((value) => [value])];
  return h(
    "div",
    { class: "settings" },
    h(
      "div",
      { class: "filters" },
      choice("Time", "time", optional),
      [...keys, ""].map(keyChoice),
      choice("Id", "id", optional),
      choice("Retractions", "op", optional),
    ),
    h(
      "div",
      { class: "filters" },
      WindowControls(flagging),
      text("Aggregates", "agg", "count,sum:amount", true),
      text("Zone", "timezone", "UTC"),
      text("Delay", "max-delay"),
      text("Lateness", "lateness"),
    ),
    h(
      "details",
      // It opens when a flag here may be the remedy, and does not close by itself.
      { ref: (/** @type {HTMLElement | null} */ details) => void (hasFailed && details?.setAttribute("open", "")) },
      h("summary", null, "How the file is read"),
      h(
        "div",
        { class: "filters" },
        choice("Decimal mark", "decimal", detected(["point", "comma"])),
        text("Time format", "time-format", "%d/%m/%Y"),
        choice("Unit", "time-unit", detected(["s", "ms", "us", "ns"])),
        text("Zone", "input-timezone"),
        text("Separator", "separator"),
        text("Encoding", "encoding", "utf-8"),
        text("No value", "missing", "NaN,n/a"),
        text("List", "records"),
        text("Sheet", "sheet"),
        text("Only", "where", "plan=paid"),
      ),
    ),
  );
}
