// The small parts that all views share. Text is only ever set as text, so markup in a user's data stays harmless.
import { useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { Fragment, h } from "../vendor/preact.js";

/** @param {number | string} number A count, which may be a string if it is very large. */
export const count = (number) => BigInt(number).toLocaleString("en");

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {{tone: string, children?: Children}} props */
export const Badge = ({ tone, children }) => h("span", { class: `badge ${tone}` }, children);

/** @param {string} phase */
export const Phase = (phase) => h(Badge, { tone: phase }, phase);

/** @param {{tone: "bad" | "warn" | "good" | "info", children?: Children}} props */
export const Notice = ({ tone, children }) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : "status" }, children);

/** @param {Children} text */
export const Empty = (text) => h("p", { class: "empty" }, text);

/** The engine's messages start in lower case, to follow `retide:`.
 * @param {string} message */
export function sentence(message) {
  const text = message.replace(/^[a-z]+ /, (word) => word[0].toUpperCase() + word.slice(1));
  return /[.?!]$/.test(text) ? text : `${text}.`;
}

/** A value exactly as the command prints it. Null and empty text are set apart from any word for them.
 * @param {unknown} value */
export function Value(value) {
  if (value === null || value === undefined) return h("i", { class: "soft" }, "null");
  if (value === "") return h("i", { class: "soft" }, "empty");
  const text = typeof value === "object" ? JSON.stringify(value) : String(value);
  return h("bdi", { class: /^-?\d+(\.\d+)?$/.test(text) && text.length <= 60 ? "number" : "text" }, text);
}

/** @param {string[]} parts */
export const Key = (parts) =>
  parts.length
    ? parts.map((part, index) => [index > 0 && h("span", { class: "soft" }, " / "), Value(part)])
    : "All events";

/** A time as the command prints it, with its date set off.
 * @param {string | number | null | undefined} time */
export function Time(time) {
  if (time === null || time === undefined) return h("i", { class: "soft" }, "none");
  const [date, clock] = String(time).split("T");
  const isMidnight = /^00:00:00[^.]/.test(clock ?? "");
  const ofDay = clock && h("span", { class: isMidnight ? "soft" : "" }, h("span", { class: "faint" }, "T"), clock);
  return h("span", { class: "time" }, h("span", null, date), ofDay);
}

/** A resource's data, with a notice while that is loading, out of date or failed.
 * @template T @param {Resource<T>} resource @param {(data: T) => Children} show */
export function Loaded({ data, error, isSlow }, show) {
  const hasData = data !== undefined;
  let notice;
  if (error) {
    const consequence = hasData ? " What is shown may be out of date." : "";
    const retry = error.isTransient ? " Trying again…" : "";
    notice = h(Notice, { tone: "bad" }, sentence(error.message) + consequence + retry);
  } else if (!hasData) {
    notice = h("p", { class: "loading", role: "status" }, isSlow ? "Still loading…" : "Loading…");
  } else if (isSlow) {
    notice = h(Notice, { tone: "warn" }, "Waiting for the server. What is shown may be out of date.");
  }
  return h(
    Fragment,
    null,
    h("div", { class: "notices" }, notice),
    hasData && h("div", { class: error || isSlow ? "loaded stale" : "loaded" }, show(data)),
  );
}

/** A table, which becomes a list of cards on a narrow screen.
 * @template T
 * @param {string} label @param {Column<T>[]} columns @param {T[]} items @param {(item: T, index: number) => unknown} keyOf */
export function Table(label, columns, items, keyOf = (_, index) => index) {
  const head = columns.map(({ name, kind }) => h("th", { scope: "col", class: kind }, name));
  /** @param {T} item */
  const cells = (item) =>
    columns.map(({ name, kind, cell }) => h("td", { class: kind, "data-label": name }, h("div", null, cell(item))));
  return h(
    "div",
    { class: "scroll" },
    h(
      "table",
      { "aria-label": label },
      h("thead", null, h("tr", null, head)),
      h(
        "tbody",
        null,
        items.map((item, index) => h("tr", { key: keyOf(item, index) }, cells(item))),
      ),
    ),
  );
}

/** Names with their values.
 * @param {string} style @param {([Children, Children] | false)[]} facts */
export const Facts = (style, facts) =>
  h(
    "dl",
    { class: style },
    facts.map((fact) => fact && h("div", null, h("dt", null, fact[0]), h("dd", null, fact[1]))),
  );

/** A labelled text input. What is typed stays there until `value` changes, however often the view is drawn.
 * @param {{label: Children, value: string, wide?: boolean, onCommit?: (text: string) => void} & Record<string, unknown>} props */
export function Field({ label, value, wide, onCommit, ...attributes }) {
  const input = useRef(/** @type {HTMLInputElement | null} */ (null));
  useLayoutEffect(() => {
    if (input.current) input.current.value = value;
  }, [value]);
  const onChange = () => onCommit?.(input.current?.value ?? "");
  return h(
    "label",
    { class: wide ? "field wide" : "field" },
    h("span", null, label),
    h("input", { ref: input, autocomplete: "off", autocapitalize: "off", spellcheck: false, onChange, ...attributes }),
  );
}

/** A labelled choice. Each option is a value and its text.
 * @param {{label: Children, value: string, options: string[][], onCommit: (value: string) => void}} props */
export function Choice({ label, value, options, onCommit }) {
  const all = options.some((option) => option[0] === value) ? options : [...options, [value]];
  const onChange = (/** @type {Event} */ event) => onCommit(/** @type {HTMLSelectElement} */ (event.target).value);
  return h(
    "label",
    { class: "field" },
    h("span", null, label),
    h(
      "select",
      { value, onChange },
      all.map(([option, text]) => h("option", { value: option }, text ?? option)),
    ),
  );
}

/** Handles a form's submission, with the text of each of its named inputs.
 * @param {(values: Record<string, string>, submitter: string) => unknown} handle */
export const submitted = (handle) => (/** @type {SubmitEvent} */ event) => {
  event.preventDefault();
  const entries = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
  const values = Object.fromEntries(entries.map(([name, value]) => [name, String(value)]));
  handle(values, event.submitter?.getAttribute("name") ?? "");
};

/** A button that keeps the focus while it is unavailable, which a disabled one does not.
 * @param {{isOff?: boolean, onClick: () => unknown, children?: Children} & Record<string, unknown>} props */
export const Button = ({ isOff, onClick, children, ...attributes }) =>
  h("button", { type: "button", "aria-disabled": !!isOff, onClick: () => isOff || onClick(), ...attributes }, children);

/** Attributes for an element that takes the focus when it appears, if the control that had the focus is gone. */
export const TAKES_LOST_FOCUS = {
  tabindex: -1,
  /** @param {HTMLElement | null} element */
  ref(element) {
    if (document.activeElement === document.body) element?.focus();
  },
};

/** A ref for an element, and that element's width. */
export function useWidth() {
  const ref = useRef(/** @type {HTMLDivElement | null} */ (null));
  const [width, setWidth] = useState(600);
  useLayoutEffect(() => {
    const element = /** @type {HTMLDivElement} */ (ref.current);
    const observer = new ResizeObserver(() => requestAnimationFrame(() => setWidth(element.clientWidth || 600)));
    setWidth(element.clientWidth || 600);
    observer.observe(element);
    return () => observer.disconnect();
  }, []);
  return { ref, width };
}

/** Has the browser save a file.
 * @param {string} name @param {BlobPart[]} parts */
export function download(name, parts) {
  const href = URL.createObjectURL(new Blob(parts));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
