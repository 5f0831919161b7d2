// The panels under the timeline.
import { badge, byId, empty, html, show, table } from "./dom.js";

const MAX_LISTED = 500;

/** @template {{phase: string}} R @param {Delta<R>[]} deltas @param {(row: R) => string} spell */
export function deltaList(deltas, spell) {
  const image = (/** @type {"before" | "after"} */ side, /** @type {R | undefined} */ row) =>
    row !== undefined &&
    html(
      "li",
      { class: side },
      html("b", { title: side }, side === "before" ? "−" : "+"),
      html("span", { class: "what" }, spell(row)),
      badge(row.phase),
    );
  return html(
    "ul",
    { class: "deltas" },
    ...deltas.slice(0, MAX_LISTED).flatMap((delta) => [image("before", delta.before), image("after", delta.after)]),
  );
}

/** @param {Action} action */
export function describe(action) {
  if (action.kind !== "transaction")
    return `${action.kind === "forget" ? "advance and forget" : "advance"} to ${action.to}`;
  const one = (/** @type {Change} */ change) => {
    if (change.op === "remove") return `retract ${change.event_id}`;
    const { id, at, value, fields = [] } = change.event;
    const content = [...(value === undefined ? [] : [["value", value]]), ...fields].map((field) => field.join(" "));
    return `put ${id} at ${at} (${content.join(", ")})`;
  };
  return action.changes.map(one).join(", ");
}

/** @param {LabReport} report @param {Command | undefined} command @param {{fault: string | null, version: number, rows: number}} verdict */
export function showChange(report, command, verdict) {
  const step = report.steps.at(-1);
  if (!step || !command) return show("change", empty("Nothing has happened yet. Step forward, or put an event."));
  const agrees = !verdict.fault && verdict.rows === report.rows.length;
  const spell = (/** @type {Row} */ row) => `${row.key} [${row.start}, ${row.end}) count ${row.count}, sum ${row.sum}`;
  const refusal = html(
    "p",
    { class: step.status === "duplicate" ? "empty" : "refusal" },
    `${step.status === "duplicate" ? "Duplicate" : "Refused"}: ${step.message}. Nothing changed.`,
  );
  show(
    "change",
    html("p", { class: "command" }, describe(command)),
    step.status !== "accepted"
      ? refusal
      : step.deltas.length
        ? deltaList(step.deltas, spell)
        : empty("No row changed."),
    html(
      "p",
      { id: "check", class: agrees ? "check" : "refusal" },
      agrees
        ? `✓ A View that folds only the changelog is at version ${verdict.version}, and every before-image matched.`
        : `The View disagrees: ${verdict.fault}`,
    ),
  );
}

/** @param {LabReport} report */
export function showRows({ rows, frozen }) {
  const cells = (/** @type {Row} */ row) => [
    ...[row.key, row.start, row.end, row.count, row.sum].map(String),
    badge(row.phase),
    row.members.join(" "),
  ];
  show(
    "rows",
    rows.length
      ? table(["key", "start", "end", "count", "sum", "phase", "members"], rows.slice(0, MAX_LISTED).map(cells))
      : empty("There are no rows."),
    rows.length > MAX_LISTED && empty(`The first ${MAX_LISTED} of ${rows.length}.`),
    frozen > 0 && empty(`Events forgotten: ${frozen}. Their rows stay.`),
  );
}

/** @param {Step[]} steps @param {number} position @param {(position: number) => void} go */
export function showSteps(steps, position, go) {
  const item = (/** @type {Step} */ step, /** @type {number} */ nth) => {
    const isCurrent = nth + 1 === position;
    const button = html(
      "button",
      // The slider is the keyboard's way through the steps.
      {
        class: nth < position ? "" : "later",
        tabindex: -1,
        "data-name": `step ${nth}`,
        "aria-current": isCurrent && "step",
        click: () => go(nth + 1),
      },
      html("span", { class: "number" }, String(nth + 1)),
      html("span", { class: "what" }, step.id),
      step.status === "accepted" ? html("span", { class: "number" }, `v${step.version}`) : badge(step.status),
    );
    return html("li", {}, button);
  };
  show("steps", ...steps.map(item));
  const [list, current] = [byId("steps"), byId("steps").children[position - 1]];
  if (current)
    list.scrollTop = Math.min(
      Math.max(list.scrollTop, current.offsetTop + current.offsetHeight - list.clientHeight),
      current.offsetTop,
    );
}
