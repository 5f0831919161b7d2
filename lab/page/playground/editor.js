// The forms that put an event, retract one, and move the watermark.
import { Button, Field, submitted } from "../common/widgets.js";
import { Fragment, h } from "../vendor/preact.js";

/** An event with an id that no step has used. Its other fields are those of a similar event, as a place to start.
 * @param {Trace} trace @param {Moment} moment @param {string[]} [key] @returns {TraceEvent} */
export function newEvent(trace, { events }, key) {
  const used = new Set(trace.steps.flatMap((step) => [...step.puts, ...step.refused].map(({ id }) => id)));
  let number = 1;
  while (used.has(`n${number}`)) number += 1;
  const similar = events.findLast((event) => String(event.key) === String(key)) ?? events.at(-1);
  return {
    id: `n${number}`,
    key: key ?? similar?.key ?? trace.keys.map(() => "a"),
    time: similar?.time ?? "",
    values: similar?.values ?? trace.fields.map(() => "1"),
  };
}

/**
 * The form is for a new event, unless one was chosen by a click or by Enter. Passing an event with Tab chooses nothing.
 *
 * @param {object} props
 * @param {Trace} props.trace
 * @param {Moment} props.moment
 * @param {string} props.selected
 * @param {boolean} props.canForget
 * @param {(id: string) => void} props.onSelect
 * @param {(edit: Edit) => unknown} props.onEdit
 */
export function Editor({ trace, moment, selected, canForget, onSelect, onEdit }) {
  const chosen = moment.events.find(({ id }) => id === selected);
  const event = chosen ?? newEvent(trace, moment);
  const wide = !!trace.zone;
  /** @param {Record<string, string>} form */
  function put(form) {
    /** An input drops line breaks and cannot tell null from empty, so what was left alone is taken from the event.
     * @param {string} name @param {string | null} held */
    const typed = (name, held) => (form[name] === (held ?? "").replace(/[\r\n]/g, "") ? held : form[name] || null);
    onEdit({
      kind: "put",
      id: chosen?.id ?? form.event,
      key: event.key.map((part, index) => typed(`key${index}`, part) ?? ""),
      time: form.time.trim(),
      values: event.values.map((value, index) => typed(`value${index}`, value)),
    });
  }
  /** @param {Record<string, string>} form @param {string} button */
  const advance = ({ to }, button) => onEdit({ kind: button === "forget" ? "forget" : "advance", to: to.trim() });
  return h(
    Fragment,
    null,
    h("h2", null, chosen ? `Change the event ${chosen.id}` : "Add an event"),
    h(
      "form",
      { key: chosen?.id ?? "", class: "filters", "aria-label": "Event", onSubmit: submitted(put) },
      !chosen && h(Field, { label: "Id", name: "event", value: event.id, required: true }),
      trace.keys.map((label, index) => h(Field, { label, name: `key${index}`, value: event.key[index] })),
      h(Field, { label: "Time", name: "time", value: event.time, required: true, wide }),
      trace.fields.map((label, index) => h(Field, { label, name: `value${index}`, value: event.values[index] ?? "" })),
      h("button", { class: "primary" }, chosen ? "Save" : "Add"),
      chosen && h(Button, { onClick: () => onEdit({ kind: "retract", id: chosen.id }) }, "Retract"),
      chosen && h(Button, { onClick: () => onSelect("") }, "New event"),
    ),
    h(
      "form",
      { class: "filters", "aria-label": "Watermark", onSubmit: submitted(advance) },
      h(Field, { label: "Move the watermark to", name: "to", value: moment.watermark ?? "", required: true, wide }),
      h("button", null, "Advance"),
      canForget && h("button", { name: "forget" }, "Advance and forget"),
    ),
    h(
      "p",
      { class: "soft hint" },
      "On the timeline, drag an event or the watermark, click an event to change it, and double-click to add one. ",
      "With the keyboard, ← and → move an event, ↑ and ↓ go to its neighbours, Enter chooses it and Delete retracts it.",
    ),
  );
}
