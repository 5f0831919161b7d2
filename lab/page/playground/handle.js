// Something that is moved along the axis by mouse, touch or arrow keys: an event, or the watermark.
import { CHARACTER_WIDTH, positionOf } from "../common/axis.js";
import { useRef, useState } from "../vendor/hooks.js";
import { h } from "../vendor/preact.js";

/** A press that moves less than this many pixels is a click. */
const SLACK = 4;

/**
 * It is drawn away from its `time` only while it is held, and until the engine has answered. So a move that fails or is
 * refused puts it back where it really is.
 *
 * @param {object} props
 * @param {import("../common/axis.js").Axis} props.axis
 * @param {string | null} props.time Null for a watermark that has none yet.
 * @param {string} props.name
 * @param {string} props.style
 * @param {boolean} props.isTabStop
 * @param {string} [props.label] Without one, it shows its name and its time.
 * @param {(time: string) => Promise<unknown>} props.onMove
 * @param {() => void} [props.onPick]
 * @param {(event: KeyboardEvent) => void} [props.onKey]
 */
export function Handle({ axis, time, name, style, isTabStop, label, onMove, onPick, onKey }) {
  const [held, setHeld] = useState(/** @type {number | null} */ (null));
  /** The move under way. `to` is null until it has gone anywhere. */
  const move = useRef(/** @type {{pointer: number, from: number, to: number | null} | null} */ (null));
  const latest = useRef(held);
  const inView = (/** @type {number} */ position) => Math.max(axis.from, Math.min(axis.to, position));
  const resting = time === null ? axis.from : positionOf(time);

  /** @param {number | null} position */
  function hold(position) {
    latest.current = position;
    if (move.current) move.current.to = position;
    setHeld(position);
  }
  async function release() {
    const to = move.current?.to ?? null;
    move.current = null;
    if (to === null) return;
    await onMove(axis.text(to));
    if (latest.current === to && !move.current) hold(null);
  }
  const gestures = {
    onPointerDown(/** @type {PointerEvent} */ event) {
      if (event.button !== 0) return;
      event.stopPropagation();
      /** @type {Element} */ (event.currentTarget).setPointerCapture(event.pointerId);
      move.current = { pointer: event.clientX, from: inView(latest.current ?? resting), to: null };
      onPick?.();
    },
    onPointerMove(/** @type {PointerEvent} */ event) {
      if (!move.current) return;
      const distance = event.clientX - move.current.pointer;
      if (move.current.to === null && !(Math.abs(distance) >= SLACK)) return;
      if (event.buttons) hold(axis.snap(inView(move.current.from + distance * axis.perPixel)));
    },
    onPointerUp: release,
    onPointerCancel() {
      move.current = null;
      hold(null);
    },
    onDblClick: (/** @type {Event} */ event) => event.stopPropagation(),
    // An arrow key that is held down makes one move, when it is let go.
    onKeyDown(/** @type {KeyboardEvent} */ event) {
      const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (event.key === "Enter") onPick?.();
      if (!direction) return onKey?.(event);
      event.preventDefault();
      const from = inView(latest.current ?? resting);
      move.current ??= { pointer: NaN, from, to: null };
      const to = axis.snap(from + direction * (event.shiftKey ? axis.step : axis.fineStep));
      if (to === inView(to)) hold(to);
    },
    onKeyUp: (/** @type {KeyboardEvent} */ event) => ["ArrowLeft", "ArrowRight"].includes(event.key) && release(),
    onBlur: release,
  };

  const position = inView(held ?? resting);
  const text = held === null ? (time ?? "not set") : axis.text(held);
  const shown = label === undefined ? `${name} ${text}` : held === null ? label : text;
  // The label slides along so that none of it leaves the picture.
  const half = (shown.length * CHARACTER_WIDTH) / 2 + (label === undefined ? 12 : 0);
  const x = axis.x(position);
  const shift = Math.max(half, Math.min(axis.width - half, x)) - x;
  return h(
    "div",
    {
      class: held === null ? style : `${style} held`,
      style: { left: `${x}px` },
      role: "slider",
      tabindex: isTabStop ? 0 : -1,
      title: `${name} at ${text}`,
      "aria-label": name,
      "aria-valuenow": position,
      "aria-valuemin": axis.from,
      "aria-valuemax": axis.to,
      "aria-valuetext": text,
      ...gestures,
    },
    shown && h("span", { style: { marginLeft: `${shift}px` } }, shown),
  );
}
