// One key's values over time, with a bar for each row. The table below it has the same rows for the keyboard.
import { Axis, CHARACTER_WIDTH, isTicks, positionOf, roundUp } from "../common/axis.js";
import { linkWith } from "../common/route.js";
import { Empty, Loaded, Notice, Phase, Time, Value, count, useWidth } from "../common/widgets.js";
import { useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { useAnswer } from "./model.js";

const MAX_ROWS = 3000;
const HEIGHT = 240;
const TOP = 10;
const BOTTOM = HEIGHT - 40;

/** @param {unknown} value */
const isNumber = (value) => typeof value === "string" && /^-?\d+(\.\d+)?$/.test(value);

/** Round values that span the given ones, and zero.
 * @param {number[]} values */
function levelsOf(values) {
  const low = Math.min(0, ...values);
  const high = Math.max(0, ...values);
  const step = roundUp((high - low || 1) / 4);
  const first = Math.floor(low / step);
  const length = Math.max(1, Math.ceil(high / step) - first) + 1;
  return Array.from({ length }, (_, index) => (first + index) * step);
}

/** @param {{table: ViewProps["table"], rows: TableRow[], column: string}} props */
function Bars({ table, rows, column }) {
  const { ref, width } = useWidth();
  const [pointed, setPointed] = useState("");
  const levels = levelsOf(rows.map((row) => Number(row[column])));
  const labels = levels.map((level) => level.toLocaleString("en", { maximumSignificantDigits: 6 }));
  const left = Math.max(...labels.map((label) => label.length)) * CHARACTER_WIDTH + 10;
  const from = Math.min(...rows.map((row) => positionOf(row.start)));
  const to = Math.max(...rows.map((row) => positionOf(row.end)));
  const margin = ((to - from) * 32) / Math.max(100, width - left);
  const zone = isTicks(rows[0].start) ? null : (table.status.job.timezone ?? "UTC");
  const axis = new Axis(from - margin, to + margin, Math.max(60, width - left), zone);
  const y = (/** @type {number} */ value) =>
    BOTTOM - ((value - levels[0]) / (levels[levels.length - 1] - levels[0])) * (BOTTOM - TOP);

  const bars = rows.map((row, index) => {
    // Sliding windows overlap, so a bar covers only what the one before it does not.
    const start = Math.max(positionOf(row.start), index ? positionOf(rows[index - 1].end) : -Infinity);
    const span = axis.x(positionOf(row.end)) - axis.x(start);
    const gap = Math.min(span * 0.16, 14);
    const top = y(Number(row[column]));
    return h(
      "a",
      { key: row.start, href: table.rowLink(row), tabindex: -1, onPointerEnter: () => setPointed(row.start) },
      h("rect", { class: "reach", x: axis.x(start), width: Math.max(1, span), y: TOP, height: BOTTOM - TOP }),
      h("rect", {
        class: `bar ${row.phase}`,
        x: axis.x(start) + gap / 2,
        width: Math.max(1.5, span - gap),
        y: Math.min(top, y(0)),
        height: Math.max(1, Math.abs(top - y(0))),
        rx: Math.min(3, span / 6),
      }),
    );
  });
  const phases = [...new Set(rows.map((row) => row.phase))];
  const swatch = (/** @type {string} */ phase) => h("span", { class: `swatch ${phase}` }, phase);
  const shown = rows.find((row) => row.start === pointed) ?? rows[rows.length - 1];
  return h(
    "div",
    { ref },
    h(
      "p",
      { class: "readout" },
      h("b", null, Value(shown[column])),
      h("span", null, Time(shown.start), " to ", Time(shown.end)),
      Phase(shown.phase),
      h("span", { class: "swatches" }, phases.map(swatch)),
    ),
    h(
      "svg",
      { width, height: HEIGHT, role: "img", "aria-label": `${column} over time` },
      levels.map((level, index) => [
        h("line", { class: level === 0 ? "zero" : "", x1: left, x2: width, y1: y(level), y2: y(level) }),
        h("text", { class: "level", x: left - 8, y: y(level) + 4 }, labels[index]),
      ]),
      h(
        "g",
        { transform: `translate(${left} 0)` },
        axis
          .marks()
          .map(({ x, label, date }) => [
            h("line", { x1: x, x2: x, y1: BOTTOM, y2: BOTTOM + 5 }),
            h("text", { x, y: BOTTOM + 19 }, label),
            h("text", { x, y: BOTTOM + 34 }, date),
          ]),
        bars,
      ),
    ),
  );
}

/** @param {ViewProps & {query: Query}} props */
export function KeyChart({ table, route, query }) {
  const page = useAnswer(table, "rows", { ...query, limit: MAX_ROWS });
  /** @param {{rows: TableRow[], next: string | null}} page */
  function show({ rows, next }) {
    const columns = table.values.filter((name) => rows.some((row) => isNumber(row[name])));
    const usual = columns.find((name) => name !== "count") ?? columns[0];
    const column = columns.find((name) => name === route.query.get("chart")) ?? usual;
    if (!column) return rows.length > 0 && Empty("These rows have no numbers to chart.");
    const choice = (/** @type {string} */ name) =>
      h("a", { href: linkWith(route, { chart: name }), "aria-current": name === column }, name);
    return [
      h("nav", { class: "pills", "aria-label": "Charted value" }, columns.map(choice)),
      h(Bars, { table, rows: rows.filter((row) => isNumber(row[column])), column }),
      next &&
        h(
          Notice,
          { tone: "info" },
          `The chart has the first ${count(rows.length)} rows. Choose a later period for the rest.`,
        ),
    ];
  }
  return h("div", { class: "chart" }, Loaded(page, show));
}
