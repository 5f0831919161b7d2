// Draws what the engine reported, and turns gestures into commands. It works out no window itself.
import { byId, show, svg } from "./dom.js";

const [MARGIN, TOP, BAR, PITCH, EVENTS, MAX_LANES, MAX_LEVELS] = [18, 56, 24, 29, 62, 40, 12];

/**
 * @typedef {object} Scene
 * @property {LabReport} report The state to draw.
 * @property {LabReport} whole The state after all steps, which keeps the scale steady.
 * @property {Command[]} commands
 * @property {(event: LabEvent) => void} put
 * @property {(id: string) => void} retract
 * @property {(event: LabEvent) => void} select
 * @property {(key: string, at: number) => void} add
 * @property {(to: number) => void} advance
 */

/** @param {Command | undefined} command */
export const eventsOf = (command) =>
  command?.kind === "transaction"
    ? command.changes.flatMap((change) => (change.op === "put" ? [change.event] : []))
    : [];

/** @param {Scene} scene @param {number} width */
function scaleOf({ report, whole, commands }, width) {
  const times = [
    ...commands.flatMap(eventsOf).map((event) => event.at),
    ...commands.flatMap((command) => ("to" in command ? [command.to] : [])),
  ];
  const bounds = [...times, ...[...whole.rows, ...report.rows].flatMap((row) => [row.start, row.end])];
  const [low, high] = bounds.length
    ? [bounds.reduce((a, b) => Math.min(a, b)), bounds.reduce((a, b) => Math.max(a, b))]
    : [0, 50];
  const rough = Math.max(1, (high - low) / (width / Math.max(70, 10 * String(high).length)));
  const step =
    [1, 2, 5, 10].map((times) => times * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough) ?? 1;
  const [from, to] = [Math.floor(low / step) * step, (Math.floor(high / step) + 1) * step];
  const perTick = (width - 2 * MARGIN) / (to - from);
  return {
    from,
    to,
    step,
    x: (/** @type {number} */ time) => MARGIN + (Math.min(Math.max(time, from), to) - from) * perTick,
    time: (/** @type {MouseEvent} */ pointer) =>
      Math.round(from + (pointer.clientX - byId("timeline").getBoundingClientRect().left - MARGIN) / perTick),
  };
}

/** Makes something a slider along the axis, for the pointer and the keyboard.
 * @param {ReturnType<typeof scaleOf>} scale @param {number} at @param {(to: number) => void} move */
function slider(scale, at, move) {
  let [isHeld, to] = [false, at];
  const place = (/** @type {PointerEvent} */ event) =>
    /** @type {Element} */ (event.currentTarget).setAttribute("transform", `translate(${scale.x(to)} 0)`);
  return {
    role: "slider",
    tabindex: 0,
    "aria-valuenow": at,
    "aria-valuemin": scale.from,
    "aria-valuemax": scale.to,
    transform: `translate(${scale.x(at)} 0)`,
    pointerdown: (/** @type {PointerEvent} */ event) => {
      isHeld = true;
      /** @type {Element} */ (event.currentTarget).setPointerCapture(event.pointerId);
    },
    pointermove: (/** @type {PointerEvent} */ event) => {
      if (!isHeld || (to === at && Math.abs(scale.x(scale.time(event)) - scale.x(at)) < 4)) return;
      to = scale.time(event);
      place(event);
    },
    pointerup: () => {
      if (isHeld && to !== at) move(to);
      isHeld = false;
    },
    pointercancel: (/** @type {PointerEvent} */ event) => {
      [isHeld, to] = [false, at];
      place(event);
    },
    keydown: (/** @type {KeyboardEvent} */ event) => {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (!direction) return;
      event.preventDefault();
      move(at + direction * (event.shiftKey ? scale.step : Math.ceil(scale.step / 10)));
    },
  };
}

/** @param {string} text @param {number} pixels */
const fit = (text, pixels) => (text.length * 7.3 <= pixels ? text : "");

/** Windows that overlap are stacked. Gives the shapes, and how many levels they take.
 * @param {ReturnType<typeof scaleOf>} scale @param {Row[]} rows @param {number} top */
function windows({ x }, rows, top) {
  /** @type {number[]} */
  const ends = [];
  const shapes = rows.map((row) => {
    const free = ends.findIndex((end) => end <= row.start);
    const level = Math.min(free < 0 ? ends.length : free, MAX_LEVELS);
    ends[level] = row.end;
    const [y, width] = [top + level * PITCH, Math.max(2, x(row.end) - x(row.start) - 2)];
    const [bounds, totals] = [`[${row.start}, ${row.end})`, `count ${row.count} · sum ${row.sum}`];
    const labels =
      row.phase === "gone"
        ? [`${bounds} deleted`, "deleted"]
        : [`${bounds} ${totals}`, totals, `sum ${row.sum}`, row.sum];
    return svg(
      "g",
      { class: `window ${row.phase}` },
      svg("title", {}, `${row.key} ${bounds} ${row.phase}: ${totals}`),
      svg("rect", { x: x(row.start), y, width, height: BAR, rx: 6 }),
      svg("text", { x: x(row.start) + 7, y: y + 16 }, labels.find((label) => fit(label, width - 10)) ?? ""),
    );
  });
  return { shapes, levels: Math.max(1, ends.length) };
}

/** @param {Scene} scene @param {ReturnType<typeof scaleOf>} scale @param {LabEvent} event @param {number} y @param {number} room @param {boolean} isTouched */
function dot(scene, scale, event, y, room, isTouched) {
  const move = (/** @type {number} */ at) => scene.put({ ...event, at });
  const label = `event ${event.id} of ${event.key}`;
  const shape = svg(
    "g",
    {
      class: `event ${isTouched ? "touched" : ""}`,
      "aria-label": label,
      "data-name": `event ${event.id}`,
      ...slider(scale, event.at, move),
    },
    svg("title", {}, `${label}, at ${event.at}`),
    svg("circle", { class: "reach", cy: y, r: 12 }),
    svg("circle", { class: "dot", cy: y, r: 7 }),
    svg("text", { y: y - 14 }, fit(event.id, room)),
  );
  shape.addEventListener("focus", () => scene.select(event));
  shape.addEventListener("keydown", ({ key }) => ["Delete", "Backspace"].includes(key) && scene.retract(event.id));
  return shape;
}

/** @param {Scene} scene */
export function drawTimeline(scene) {
  const { report, commands } = scene;
  const width = Math.max(280, byId("timeline").clientWidth);
  const [scale, step] = [scaleOf(scene, width), report.steps.at(-1)];
  const touched = eventsOf(commands[report.steps.length - 1]);
  const keys = [...new Set(commands.flatMap(eventsOf).map((event) => event.key))].sort();
  const deleted = (step?.deltas ?? []).flatMap(({ before, after }) =>
    before && !after ? [{ ...before, phase: "gone" }] : [],
  );

  let y = TOP;
  const lanes = (keys.length ? keys.slice(0, MAX_LANES) : ["a"]).map((key) => {
    const own = (/** @type {{key: string}} */ thing) => thing.key === key;
    const [top, axis, events] = [y, y + EVENTS - 17, report.events.filter(own).sort((a, b) => a.at - b.at)];
    const { shapes, levels } = windows(scale, [...report.rows.filter(own), ...deleted.filter(own)], top + EVENTS);
    y += EVENTS + levels * PITCH + 6;
    const gap = (/** @type {number} */ nth, /** @type {number} */ other) =>
      events[other] ? Math.abs(scale.x(events[nth].at) - scale.x(events[other].at)) : 200;
    const room = (/** @type {number} */ nth) =>
      Math.min(gap(nth, nth - 1), gap(nth, nth + 1), 2 * scale.x(events[nth].at));
    const refused = (step?.status === "rejected" ? touched.filter(own) : []).map((event) =>
      svg(
        "g",
        { class: "refused", transform: `translate(${scale.x(event.at)} ${axis})` },
        svg("path", { d: "M-5 -5 5 5M5 -5 -5 5" }),
        svg("text", { y: -14 }, "refused"),
      ),
    );
    return svg(
      "g",
      {},
      svg("rect", {
        class: "lane",
        y: top,
        width,
        height: y - top,
        dblclick: (pointer) => scene.add(key, scale.time(pointer)),
      }),
      svg("line", { class: "grid", x2: width, y1: top, y2: top }),
      svg("text", { class: "key", x: 2, y: top + 17 }, keys.length ? key : "Double-click to add an event"),
      ...shapes,
      ...refused,
      ...events.map((event, nth) =>
        dot(
          scene,
          scale,
          event,
          axis,
          room(nth),
          touched.some(({ id }) => id === event.id),
        ),
      ),
    );
  });
  if (keys.length > MAX_LANES)
    lanes.push(svg("text", { x: 2, y: (y += 20) - 4 }, `${keys.length - MAX_LANES} more keys are in the rows below`));

  const ticks = Array.from(
    { length: (scale.to - scale.from) / scale.step + 1 },
    (_, nth) => scale.from + nth * scale.step,
  );
  const grid = ticks.flatMap((time) => [
    svg("line", { class: "grid", x1: scale.x(time), x2: scale.x(time), y1: TOP - 6, y2: y }),
    svg("text", { class: "tick", x: scale.x(time), y: TOP - 11 }, String(time)),
  ]);
  const [mark, label] = [scale.x(report.watermark), `watermark ${report.watermark}`];
  const half = label.length * 3.7 + 10;
  const shift = Math.min(Math.max(mark, half + 1), width - half - 1) - mark;
  const watermark = svg(
    "g",
    {
      class: "watermark",
      "aria-label": "watermark",
      "data-name": "watermark",
      ...slider(scale, report.watermark, scene.advance),
    },
    svg("line", { y1: 24, y2: 32 }),
    svg("line", { y1: TOP - 6, y2: y }),
    svg("rect", { x: shift - half, y: 2, width: 2 * half, height: 24, rx: 12 }),
    svg("text", { x: shift, y: 18 }, label),
  );
  const passed = svg("rect", { class: "passed", y: TOP, width: mark, height: y - TOP });
  show(
    "timeline",
    svg("svg", { width, height: y, role: "group", "aria-label": "Timeline" }, passed, ...grid, watermark, ...lanes),
  );
}
