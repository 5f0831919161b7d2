// Chooses the version that the views show.
import { go, linkWith } from "../common/route.js";
import { Notice, sentence, submitted } from "../common/widgets.js";
import { useEffect, useLayoutEffect, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/** The slider must rest this long before its version is loaded. */
const REST_MS = 250;
const MEANING_OF_TIME = "A time here means when records arrived, and not when their events happened.";

/** @param {ViewProps} props */
export function TimeTravel({ table, route }) {
  const { version: newest, trimmed_through: trimmed } = table.status;
  const [held, setHeld] = useState(/** @type {number | null} */ (null));
  const [problem, setProblem] = useState("");
  /** @param {number | string} version */
  const linkTo = (version) => linkWith(route, { as_of: version, offset: "" });
  useEffect(() => {
    if (held === null) return;
    const timer = setTimeout(() => go(linkTo(held >= newest ? "" : held)), REST_MS);
    return () => clearTimeout(timer);
  }, [held]);
  useEffect(() => setHeld(null), [table.asOf]);
  // Once the slider rests at its end, it follows new versions again.
  useEffect(() => setHeld((old) => (old !== null && !table.asOf && old >= newest ? null : old)), [held]);

  const slider = useRef(/** @type {HTMLInputElement | null} */ (null));
  const box = useRef(/** @type {HTMLInputElement | null} */ (null));
  /** The version that the text in the box led to. The text is cleared once another version is shown. */
  const found = useRef(/** @type {string | null} */ (null));
  useLayoutEffect(() => {
    if (table.asOf === found.current) return;
    found.current = null;
    if (box.current) box.current.value = "";
    setProblem("");
  }, [table.asOf]);

  /** The address has a version and never a time, so that a link always shows the same.
   * @param {Record<string, string>} values */
  async function jump({ when }) {
    try {
      const page = await table.get("rows", { as_of: when.trim(), limit: 1 });
      setProblem("");
      found.current = when.trim() ? String(page.version) : null;
      go(linkTo(when.trim() ? page.version : ""));
    } catch (error) {
      setProblem(sentence(/** @type {Error} */ (error).message));
    }
  }
  const shown = held ?? (table.asOf || newest);
  const onInput = (/** @type {Event} */ event) => setHeld(/** @type {HTMLInputElement} */ (event.target).valueAsNumber);
  return h(
    "form",
    { class: table.asOf ? "travel past" : "travel", "aria-label": "Time travel", onSubmit: submitted(jump) },
    h(
      "output",
      null,
      table.asOf || held !== null ? `As of version ${shown} of ${newest}` : "Showing the newest version",
    ),
    h("input", {
      ref: slider,
      type: "range",
      "aria-label": "Version",
      min: trimmed + 1,
      max: newest,
      value: shown,
      onInput,
    }),
    h("input", {
      ref: box,
      name: "when",
      "aria-label": "Go to a version or a time",
      placeholder: "Version, or arrival time",
      title: MEANING_OF_TIME,
      autocomplete: "off",
    }),
    h("button", null, "Go"),
    // This link goes away once it is followed, so it hands the focus to the slider.
    table.asOf &&
      h("a", { class: "button primary", href: linkTo(""), onClick: () => slider.current?.focus() }, "Back to now"),
    table.asOf === "0" && h(Notice, { tone: "info" }, `The table did not exist yet. ${MEANING_OF_TIME}`),
    problem && h(Notice, { tone: "bad" }, problem),
  );
}
