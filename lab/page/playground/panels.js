// The panels under the timeline: the rows, what the last step did, and the list of steps.
import { isTicks, positionOf } from "../common/axis.js";
import { Badge, Button, Empty, Key, Notice, Phase, Table, Time, Value, count, sentence } from "../common/widgets.js";
import { useState } from "../vendor/hooks.js";
import { Fragment, h } from "../vendor/preact.js";

const ROWS_PER_PAGE = 50;
const MAX_DELTAS = 20;
/** How many steps are listed around the one that is looked at. */
const LISTED_STEPS = 9;

/** @param {string} a @param {string} b */
function compareTimes(a, b) {
  if (a === b) return 0;
  return isTicks(a) ? Number(BigInt(a) - BigInt(b)) : positionOf(a) - positionOf(b);
}

/** The order of `retide window`: by end, then key, then start.
 * @param {TraceRow} a @param {TraceRow} b */
function compareRows(a, b) {
  const part = a.key.findIndex((text, index) => text !== b.key[index]);
  const byKey = part < 0 ? 0 : a.key[part] < b.key[part] ? -1 : 1;
  return compareTimes(a.end, b.end) || byKey || compareTimes(a.start, b.start);
}

/** @param {{trace: Trace, rows: TraceRow[]}} props */
export function RowsPanel({ trace, rows }) {
  const [wanted, setPage] = useState(0);
  if (!rows.length) return Empty("There are no rows.");
  const last = Math.floor((rows.length - 1) / ROWS_PER_PAGE);
  const page = Math.min(wanted, last);
  const first = page * ROWS_PER_PAGE;
  const shown = rows.toSorted(compareRows).slice(first, first + ROWS_PER_PAGE);
  /** @type {Column<TraceRow>[]} */
  const columns = [
    ...trace.keys.map((name, index) => ({
      name,
      kind: "key",
      cell: (/** @type {TraceRow} */ row) => Value(row.key[index]),
    })),
    { name: "start", cell: (row) => Time(row.start) },
    { name: "end", cell: (row) => Time(row.end) },
    ...trace.columns.map((name, index) => ({
      name,
      kind: "value",
      cell: (/** @type {TraceRow} */ row) => Value(row.values[index]),
    })),
    { name: "phase", cell: (row) => Phase(row.phase) },
  ];
  return h(
    Fragment,
    null,
    Table("Rows", columns, shown),
    last > 0 &&
      h(
        "nav",
        { class: "pager", "aria-label": "Pages" },
        h("span", { class: "soft" }, `${count(first + 1)}–${count(first + shown.length)} of ${count(rows.length)}`),
        h(Button, { isOff: page === 0, onClick: () => setPage(page - 1) }, "Previous"),
        h(Button, { isOff: page === last, onClick: () => setPage(page + 1) }, "Next"),
      ),
  );
}

/** @param {Trace} trace @param {TraceStep | undefined} step */
export function ChangePanel({ columns }, step) {
  if (!step) return Empty("Nothing has happened yet. Step forward, or put an event.");
  /** @param {"before" | "after"} side @param {TraceRow | null | undefined} row */
  const image = (side, row) =>
    row &&
    h(
      "li",
      { class: side },
      h("b", { title: side }, side === "before" ? "−" : "+"),
      h(
        "span",
        { class: "pairs" },
        h("b", null, Key(row.key)),
        h("span", null, Time(row.start), " to ", Time(row.end)),
        columns.map((name, index) =>
          h("span", { class: "pair" }, h("span", { class: "soft" }, name), " ", Value(row.values[index])),
        ),
      ),
      Phase(row.phase),
    );
  const { label, status, message, deltas } = step;
  return h(
    Fragment,
    null,
    h("p", { class: "step-label" }, Value(label)),
    message &&
      h(
        Notice,
        { tone: status === "duplicate" ? "info" : "warn" },
        sentence(status === "applied" ? message : `${status === "refused" ? "Refused" : "Duplicate"}: ${message}`),
      ),
    deltas.length
      ? h(
          "ul",
          { class: "deltas" },
          deltas.slice(0, MAX_DELTAS).map(({ before, after }) => [image("before", before), image("after", after)]),
        )
      : h("p", { class: "soft" }, "No row changed."),
    deltas.length > MAX_DELTAS && h("p", { class: "soft more" }, `And ${count(deltas.length - MAX_DELTAS)} more rows.`),
  );
}

/** The slider is the keyboard's way through the steps, so these are not stops for the Tab key.
 * @param {TraceStep[]} steps @param {number} position @param {(position: number) => void} go */
export function StepsPanel(steps, position, go) {
  const first = Math.max(0, Math.min(position - Math.ceil(LISTED_STEPS / 2), steps.length - LISTED_STEPS));
  /** @param {TraceStep} step @param {number} index */
  function item({ label, status, is_edit }, index) {
    const number = first + index + 1;
    return h(
      "li",
      { key: number },
      h(
        "button",
        {
          class: number > position ? "later" : "",
          tabindex: -1,
          title: label,
          "aria-current": number === position && "step",
          onClick: () => go(number),
        },
        h("span", { class: "soft number" }, number),
        h("span", { class: "what" }, label),
        is_edit && h(Badge, { tone: "good" }, "yours"),
        status !== "applied" && h(Badge, { tone: status === "refused" ? "bad" : "plain" }, status),
      ),
    );
  }
  return h("ol", { class: "steps" }, steps.slice(first, first + LISTED_STEPS).map(item));
}
