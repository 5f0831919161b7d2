// Draws a moment, with a lane for each key, and turns gestures into edits. It works out no window itself.
import { Axis, CHARACTER_WIDTH, positionOf } from "../common/axis.js";
import { Button, Field, Key, Phase, count, useWidth } from "../common/widgets.js";
import { useMemo, useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";
import { Handle } from "./handle.js";

const MAX_LANES = 30;
/** The most windows that a lane draws, and the most that it stacks where they overlap. */
const MAX_WINDOWS = 300;
const MAX_LEVELS = 8;
const EVENTS_HEIGHT = 46;
const LEVEL_HEIGHT = 28;

/** @typedef {{from: number, to: number}} Range */
/** @typedef {{onEdit: (edit: Edit) => Promise<boolean>, onSelect: (id: string) => void, selected: string}} Editing */

/** @param {number} pixels */
const px = (pixels) => `${Math.round(pixels * 10) / 10}px`;

/** The first of some labels that fits whole. Part of a number would read as another number.
 * @param {string[]} labels @param {number} pixels */
const fitting = (labels, pixels) => labels.find((label) => label.length * CHARACTER_WIDTH <= pixels) ?? "";

/** @template {{key: string[]}} T @param {T[]} things */
function byKey(things) {
  /** @type {Map<string, T[]>} */
  const groups = new Map();
  for (const thing of things) {
    const name = JSON.stringify(thing.key);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name)?.push(thing);
  }
  return groups;
}

/** The keys and the times of all steps together, so that the picture holds still from one step to the next.
 * @param {Trace} trace */
function extentOf({ steps, zone, keys }) {
  const events = steps.flatMap((step) => [...step.puts, ...step.refused]);
  const rows = steps.flatMap((step) => step.deltas.flatMap(({ after }) => (after ? [after] : [])));
  const watermarks = steps.flatMap((step) => (step.is_edit && step.watermark !== null ? [step.watermark] : []));
  const times = new Set([
    ...events.map(({ time }) => time),
    ...rows.flatMap(({ start, end }) => [start, end]),
    ...watermarks,
  ]);
  const positions = [...times].map(positionOf).sort((a, b) => a - b);
  const from = positions[0] ?? (zone ? Date.now() : 0);
  const span = (positions.at(-1) ?? from) - from || (zone ? 3_600_000 : 50);
  /** @type {string[][]} */
  const lanes = [...new Set([...byKey(events).keys(), ...byKey(rows).keys()])].map((name) => JSON.parse(name));
  return {
    whole: { from: from - span * 0.07, to: from + span * 1.07 },
    lanes: lanes.length ? lanes : [keys.map(() => "a")],
  };
}

/** A key's rows as bars, stacked where they overlap.
 * @param {Axis} axis @param {string[]} columns @param {TraceRow[]} rows */
function Windows(axis, columns, rows) {
  const visible = rows
    .map((row) => ({ row, left: axis.x(positionOf(row.start)), right: axis.x(positionOf(row.end)) }))
    .filter(({ left, right }) => right > 0 && left < axis.width)
    .sort((a, b) => Number(a.row.phase === "removed") - Number(b.row.phase === "removed") || a.left - b.left);
  /** @type {number[]} */
  const ends = [];
  const bars = visible.slice(0, MAX_WINDOWS).flatMap(({ row, left, right }) => {
    const free = ends.findIndex((end) => end <= left + 1e-6);
    const level = free < 0 ? ends.length : free;
    if (level >= MAX_LEVELS) return [];
    ends[level] = right;
    const start = Math.max(left, -8);
    const width = Math.max(2, Math.min(right, axis.width + 8) - start - 2);
    const values = columns.flatMap((name, index) => (name === "members" ? [] : [`${name} ${row.values[index]}`]));
    const last = String(row.values[values.length - 1]);
    const labels = row.phase === "removed" ? ["removed"] : [values.join(" · "), values[values.length - 1], last];
    const style = { left: px(start), width: px(width), top: px(EVENTS_HEIGHT + level * LEVEL_HEIGHT) };
    const title = `${row.start} to ${row.end}, ${row.phase}: ${values.join(", ")}`;
    return [h("div", { class: `window ${row.phase}`, style, title }, fitting(labels, width - 18))];
  });
  return { bars, levels: Math.max(1, ends.length), undrawn: visible.length - bars.length };
}

/** Up and down move the focus between a lane's events, of which only one is a stop for the Tab key.
 * @param {KeyboardEvent} event */
function moveFocus(event) {
  const dot = /** @type {HTMLElement} */ (event.currentTarget);
  const other = { ArrowUp: dot.previousElementSibling, ArrowDown: dot.nextElementSibling }[event.key];
  if (other === undefined) return;
  event.preventDefault();
  if (other instanceof HTMLElement) other.focus();
}

/** Retracts an event by keyboard. Its dot goes away, so the focus passes to a neighbour, or else to the watermark.
 * @param {KeyboardEvent} event @param {() => Promise<boolean>} retract */
async function retractAndPassFocus(event, retract) {
  const dot = /** @type {HTMLElement} */ (event.currentTarget);
  const next =
    dot.nextElementSibling ?? dot.previousElementSibling ?? dot.closest(".canvas")?.querySelector(".watermark");
  const isRetracted = await retract();
  const hasMovedOn = document.activeElement !== dot && document.activeElement !== document.body;
  if (isRetracted && !hasMovedOn && next instanceof HTMLElement) next.focus();
}

/** @param {Axis} axis @param {TraceEvent[]} events @param {TraceStep | undefined} step @param {Editing} editing */
function Dots(axis, events, step, { onEdit, onSelect, selected }) {
  const visible = events
    .map((event) => ({ event, x: axis.x(positionOf(event.time)) }))
    .filter(({ x }) => x >= 0 && x <= axis.width)
    .sort((a, b) => a.x - b.x);
  const stop = Math.max(
    0,
    visible.findIndex(({ event }) => event.id === selected),
  );
  return visible.map(({ event, x }, index) => {
    const { id } = event;
    const room = Math.min(x - (visible[index - 1]?.x ?? -x), (visible[index + 1]?.x ?? 2 * axis.width - x) - x);
    const isTouched = step?.puts.some((put) => put.id === id);
    return h(Handle, {
      key: id,
      axis,
      time: event.time,
      name: `event ${id}`,
      style: `event${isTouched ? " touched" : ""}${id === selected ? " selected" : ""}`,
      isTabStop: index === stop,
      label: fitting([id], room - 4),
      onPick: () => onSelect(id),
      onMove: (time) => onEdit({ ...event, kind: "put", time }),
      onKey(pressed) {
        if (["Delete", "Backspace"].includes(pressed.key))
          retractAndPassFocus(pressed, () => onEdit({ kind: "retract", id }));
        else moveFocus(pressed);
      },
    });
  });
}

const LEGEND = [
  ["open", "Events are still expected."],
  ["closing", "The watermark has passed its end, but it can still be corrected."],
  ["final", "It never changes again."],
];

/** @param {{trace: Trace, moment: Moment, onAdd: (key: string[], time: string) => void} & Editing} props */
export function Timeline({ trace, moment, onAdd, ...editing }) {
  const { ref, width } = useWidth();
  const { whole, lanes } = useMemo(() => extentOf(trace), [trace]);
  const [zoomed, setZoomed] = useState(/** @type {(Range & {isTicks: boolean}) | null} */ (null));
  const [search, setSearch] = useState("");
  const grip = useRef(/** @type {(Range & {x: number}) | null} */ (null));
  const range = zoomed?.isTicks === !trace.zone ? zoomed : whole;
  const axis = new Axis(range.from, range.to, width, trace.zone);
  const span = range.to - range.from;

  /** Shows a span from some position, or as near to that as there is something to see.
   * @param {number} from @param {number} length */
  function view(from, length) {
    const start = Math.max(whole.from, Math.min(from, whole.to - length));
    setZoomed(length >= whole.to - whole.from ? null : { from: start, to: start + length, isTicks: !trace.zone });
  }
  /** It zooms towards the selected event, or else the newest, if that is in view.
   * @param {number} factor */
  function zoom(factor) {
    const event = moment.events.find(({ id }) => id === editing.selected) ?? moment.events.at(-1);
    const position = event ? positionOf(event.time) : NaN;
    const anchor = position >= range.from && position <= range.to ? position : range.from + span / 2;
    const length = Math.max(10, span * factor);
    view(anchor - length / 2, length);
  }
  const panning = {
    onPointerDown: (/** @type {PointerEvent} */ event) => (grip.current = { ...range, x: event.clientX }),
    onPointerMove(/** @type {PointerEvent} */ event) {
      if (!event.buttons) grip.current = null;
      if (grip.current && zoomed) view(grip.current.from - (event.clientX - grip.current.x) * axis.perPixel, span);
    },
    onPointerUp: () => (grip.current = null),
  };

  const { step, watermark } = moment;
  const removed = (step?.deltas ?? []).flatMap(({ before, after }) =>
    before && !after ? [{ ...before, phase: "removed" }] : [],
  );
  const rows = byKey([...moment.rows, ...removed]);
  const events = byKey(moment.events);
  const refused = byKey(step?.refused ?? []);
  const matching = lanes.filter((key) => key.join(" ").toLowerCase().includes(search.toLowerCase()));
  /** @param {string[]} key */
  function lane(key) {
    const name = JSON.stringify(key);
    const { bars, levels, undrawn } = Windows(axis, trace.columns, rows.get(name) ?? []);
    function onDblClick(/** @type {MouseEvent} */ event) {
      const left = /** @type {HTMLElement} */ (event.currentTarget).getBoundingClientRect().left;
      onAdd(key, axis.text(axis.snap(axis.from + (event.clientX - left) * axis.perPixel)));
    }
    const cross = (/** @type {TraceEvent} */ { time }) =>
      h("span", { class: "cross", style: { left: px(axis.x(positionOf(time))) }, title: `refused at ${time}` }, "✕");
    return h(
      "div",
      { key: name, class: "lane", onDblClick },
      h(
        "h3",
        null,
        Key(key),
        undrawn > 0 && h("span", { class: "soft" }, ` (${count(undrawn)} windows are not drawn; zoom in)`),
      ),
      h(
        "div",
        { class: "track", style: { height: px(EVENTS_HEIGHT + levels * LEVEL_HEIGHT + 4) } },
        h("div", null, bars),
        h("div", null, Dots(axis, events.get(name) ?? [], step, editing)),
        (refused.get(name) ?? []).map(cross),
      ),
    );
  }

  const marks = axis.marks();
  const passed = watermark === null ? 0 : Math.max(0, Math.min(width, axis.x(positionOf(watermark))));
  return h(
    "div",
    { class: "timeline" },
    h(
      "div",
      { class: "zoom" },
      (lanes.length > 6 || search) &&
        h(Field, {
          label: "Keys that contain",
          value: "",
          onInput: (/** @type {any} */ event) => setSearch(event.target.value),
        }),
      h("span", { class: "soft" }, trace.zone ? `Times are in ${trace.zone}` : "Times are ticks"),
      h(
        Button,
        { "aria-label": "Earlier", isOff: range.from <= whole.from, onClick: () => view(range.from - span / 2, span) },
        "‹",
      ),
      h(Button, { "aria-label": "Zoom out", isOff: range === whole, onClick: () => zoom(2) }, "−"),
      h(Button, { "aria-label": "Zoom in", onClick: () => zoom(0.5) }, "+"),
      h(
        Button,
        { "aria-label": "Later", isOff: range.to >= whole.to, onClick: () => view(range.from + span / 2, span) },
        "›",
      ),
      h(Button, { isOff: range === whole, onClick: () => setZoomed(null) }, "Fit"),
    ),
    h(
      "div",
      { class: "plot" },
      h(
        "div",
        { class: "canvas", ref, ...panning },
        h(
          "div",
          { class: "axis" },
          h(Handle, {
            axis,
            time: watermark,
            name: "watermark",
            style: "watermark",
            isTabStop: true,
            onMove: (to) => editing.onEdit({ kind: "advance", to }),
          }),
          marks.map(({ x, label, date }) =>
            h("span", { class: "mark", style: { left: px(x) } }, date && h("small", null, date), label),
          ),
        ),
        h(
          "div",
          { class: "lanes" },
          h(
            "div",
            { class: "backdrop" },
            passed > 0 && h("div", { class: "passed", style: { width: px(passed) } }),
            marks.map(({ x }) => h("div", { style: { left: px(x) } })),
          ),
          matching.slice(0, MAX_LANES).map(lane),
          !matching.length && h("p", { class: "empty" }, "No key contains that."),
        ),
      ),
    ),
    matching.length > MAX_LANES &&
      h(
        "p",
        { class: "soft more" },
        `This draws ${MAX_LANES} of ${count(matching.length)} keys. Search for the others.`,
      ),
    h(
      "ul",
      { class: "legend", "aria-label": "Phases" },
      LEGEND.map(([phase, meaning]) => h("li", null, Phase(phase), " ", meaning)),
    ),
  );
}
