// Chooses the version that the views show.
import { go, linkWith } from "../common/route.js";
import { Notice, sentence, submitted } from "../common/widgets.js";
import { useEffect, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/** The slider must rest this long before its version is loaded. */
const REST_MS = 250;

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

  /** The address has a version and never a time, so that a link always shows the same.
   * @param {Record<string, string>} values */
  async function jump({ when }) {
    try {
      const page = await table.get("rows", { as_of: when.trim(), limit: 1 });
      setProblem("");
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
    h("input", { type: "range", "aria-label": "Version", min: trimmed + 1, max: newest, value: shown, onInput }),
    h("input", {
      name: "when",
      "aria-label": "Go to a version or a time",
      placeholder: "Version, or time",
      autocomplete: "off",
    }),
    h("button", null, "Go"),
    table.asOf && h("a", { class: "button primary", href: linkTo("") }, "Back to now"),
    problem && h(Notice, { tone: "bad" }, problem),
  );
}
