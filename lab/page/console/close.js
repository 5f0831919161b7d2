// Closes a period by moving the watermark. That cannot be done until its dry run is on the screen.
import { request } from "../common/api.js";
import { positionOf } from "../common/axis.js";
import { go, link, linkWith } from "../common/route.js";
import {
  Button,
  Facts,
  Field,
  Loaded,
  Notice,
  TAKES_LOST_FOCUS,
  Time,
  count,
  counted,
  sentence,
  submitted,
} from "../common/widgets.js";
import { useState } from "../vendor/hooks.js";
import { Fragment, h } from "../vendor/preact.js";
import { exampleTime } from "./lists.js";
import { TableModel, pathOf, useLive } from "./model.js";
import { RowTable } from "./rows.js";

const SAMPLE_ROWS = 8;

/** @param {TableModel} table @param {object} body @param {AbortSignal} [signal] */
const advance = (table, body, signal) =>
  request(`${pathOf(table.name)}/watermark`, { body: JSON.stringify(body), signal });

/** The server calls the time `to`, which is not what the form calls it.
 * @param {Failure} error @returns {never} */
function throwWithLabel(error) {
  error.message = error.message.replace(/^to (?=")/, 'In "Close up to", ');
  throw error;
}

/** The dry run, and a few of the rows that it would make final.
 * @param {TableModel} table @param {string} to @param {AbortSignal} signal */
async function dryRun(table, to, signal) {
  const { version, warning, preview } = await advance(table, { to, dry_run: true }, signal).catch(throwWithLabel);
  if (!preview.rows) return { version, warning, preview, sample: [] };
  const { rows } = await table.get(
    "rows",
    { from: preview.start, to: preview.end, as_of: version, limit: 200 },
    signal,
  );
  const isClosed = (/** @type {TableRow} */ row) =>
    row.phase !== "final" && positionOf(row.end) <= positionOf(String(preview.end));
  return { version, warning, preview, sample: rows.filter(isClosed).slice(0, SAMPLE_ROWS) };
}

/** @param {{table: TableModel, to: string}} props */
function Closing({ table, to }) {
  const plan = useLive(table, ["close", to], (signal) => dryRun(table, to, signal));
  const [isForced, setForced] = useState(false);
  const [outcome, setOutcome] = useState(/** @type {{isBusy?: boolean, version?: number, error?: Failure}} */ ({}));
  async function close() {
    setOutcome({ isBusy: true });
    try {
      setOutcome({ version: (await advance(table, { to, force: isForced })).version });
    } catch (error) {
      setOutcome({ error: /** @type {Failure} */ (error) });
    }
  }
  // With a lateness, a watermark at the end of a period leaves its rows open to change, so it must not be called closed.
  const { lateness = "0" } = table.status.job;
  const delay =
    to !== "end" &&
    /[1-9]/.test(lateness) &&
    `This table has a lateness, so a row can still change until the watermark is ${lateness} past its end.`;
  if (outcome.version !== undefined) {
    const rows = h(
      "a",
      { href: link(["tables", table.name, "rows"], { to: to === "end" ? "" : to }) },
      "Show its rows",
    );
    const message = delay
      ? `The watermark was moved to ${to}, as version ${outcome.version}. ${delay} `
      : `The period up to ${to} is closed, as version ${outcome.version}. `;
    return h(
      "div",
      { key: "outcome", ...TAKES_LOST_FOCUS },
      h(Notice, { tone: delay ? "warn" : "good" }, message, rows),
    );
  }
  const doubt = outcome.error?.isTransient
    ? " It may have been closed all the same, which the watermark above will show."
    : "";
  const consequence = table.status.job.adjust
    ? "Final rows never change. Later corrections are booked as adjustments."
    : "Final rows never change. Later records for them are refused.";
  return Loaded(plan, ({ version, warning, preview, sample }) =>
    h(
      Fragment,
      null,
      h("h3", null, `Dry run at version ${version}. Nothing has changed yet.`),
      Facts("tiles totals", [
        ["Rows that become final", count(preview.rows)],
        preview.rows > 0 && ["Earliest start", Time(preview.start)],
        preview.rows > 0 && ["Latest end", Time(preview.end)],
        ["Rows that stay live", version === table.status.version ? count(table.status.live_rows - preview.rows) : "…"],
      ]),
      delay && h(Notice, { tone: "warn" }, delay),
      sample.length > 0 && RowTable(table, sample),
      preview.rows > sample.length &&
        h("p", { class: "soft more" }, `And ${counted(preview.rows - sample.length, "more row")}.`),
      warning &&
        h(
          Notice,
          { tone: "warn" },
          h("p", null, sentence(warning)),
          h(
            "label",
            { class: "check" },
            h("input", { type: "checkbox", checked: isForced, onChange: () => setForced(!isForced) }),
            "Close it all the same",
          ),
        ),
      outcome.error && h(Notice, { tone: "bad" }, sentence(outcome.error.message) + doubt),
      h(
        "div",
        { class: "filters confirm" },
        h("p", { class: "soft" }, consequence),
        h(
          Button,
          {
            class: "danger",
            isOff: outcome.isBusy || !!plan.error || plan.isSlow || (warning && !isForced),
            onClick: close,
          },
          outcome.isBusy ? "Closing…" : `Close and make ${counted(preview.rows, "row")} final`,
        ),
      ),
    ),
  );
}

/** @param {ViewProps} view */
export function ClosePeriod({ table, route }) {
  const to = route.query.get("to") ?? "";
  // A dry run for another time than the one that is typed must not be confirmed by mistake.
  const [typed, setTyped] = useState({ over: to, text: to });
  const onInput = (/** @type {Event} */ event) =>
    setTyped({ over: to, text: /** @type {HTMLInputElement} */ (event.target).value.trim() });
  const isAsTyped = typed.over !== to || typed.text === to;
  /** @param {Record<string, string>} values */
  function preview(values) {
    setTyped({ over: values.to.trim(), text: values.to.trim() });
    go(linkWith(route, { to: values.to.trim() }));
  }
  return h(
    "section",
    { class: "card" },
    h("h2", null, "Close a period"),
    h(
      "p",
      { class: "soft" },
      "This moves the watermark, the time up to which the input is complete. To close a month, give the first day of the next.",
    ),
    h(
      "form",
      { class: "filters", onSubmit: submitted(preview) },
      h(Field, {
        label: "Close up to",
        name: "to",
        value: to,
        placeholder: exampleTime(table),
        required: true,
        onInput,
      }),
      h("button", { class: "primary" }, "Dry run"),
    ),
    to && isAsTyped && h(Closing, { key: to, table: new TableModel(table.status, ""), to }),
  );
}
