// One row: its values, the events in it, and the history of changes that made it.
import { linkWith } from "../common/route.js";
import {
  Badge,
  Empty,
  Facts,
  Key,
  Loaded,
  Notice,
  Phase,
  TAKES_LOST_FOCUS,
  Table,
  Time,
  Value,
  count,
} from "../common/widgets.js";
import { h } from "../vendor/preact.js";
import { Export } from "./export.js";
import { IdLink, Pager, Trail, VersionLink, pageOf } from "./lists.js";
import { useLive } from "./model.js";

/** The exact difference of two decimals, with its sign. It is empty unless both are numbers.
 * @param {unknown} before @param {unknown} after */
function differenceOf(before, after) {
  const [from, to] = [before, after].map((value) => /^(-?\d+)(?:\.(\d+))?$/.exec(String(value)));
  if (!from || !to) return "";
  const places = Math.max(from[2]?.length ?? 0, to[2]?.length ?? 0);
  const scaled = (/** @type {string[]} */ [, whole, fraction = ""]) => BigInt(whole + fraction.padEnd(places, "0"));
  const difference = scaled(to) - scaled(from);
  const digits = String(difference < 0 ? -difference : difference).padStart(places + 1, "0");
  const point = digits.length - places;
  const fraction = digits.slice(point).replace(/0+$/, "");
  return `${difference < 0 ? "-" : "+"}${digits.slice(0, point)}${fraction && `.${fraction}`}`;
}

/** What one delta did to a row.
 * @param {ViewProps["table"]} table @param {Delta<TableRow>} delta */
function Effect(table, { before, after }) {
  /** @param {string} name @param {Children[]} content */
  const item = (name, ...content) => h("span", { class: "pair" }, h("span", { class: "soft" }, name), " ", content);
  if (before && after) {
    const changed = table.values.filter((name) => before[name] !== after[name]);
    const change = (/** @type {string} */ name) => {
      const difference = differenceOf(before[name], after[name]);
      const sign = difference && h("b", { class: difference[0] === "-" ? "number down" : "number up" }, difference);
      return item(name, Value(before[name]), " → ", Value(after[name]), " ", sign);
    };
    const phase = before.phase !== after.phase && item("phase", Phase(before.phase), " → ", Phase(after.phase));
    return h(
      "div",
      { class: "pairs" },
      changed.map(change),
      phase,
      !changed.length && !phase && item("no value changed"),
    );
  }
  const row = /** @type {TableRow} */ (after ?? before);
  return h(
    "div",
    { class: "pairs" },
    h("b", { class: after ? "up" : "down" }, after ? "new row" : "row removed"),
    table.status.job.session && h("span", null, Time(row.start), " to ", Time(row.end)),
    table.values.map((name) => item(name, Value(row[name]))),
  );
}

/** @param {ViewProps} view @param {any[]} steps */
function History({ table, route }, steps) {
  /** @type {Column<any>[]} */
  const columns = [
    { name: "version", cell: (step) => VersionLink(route, step.version) },
    { name: "effect", cell: (step) => h(Badge, { tone: step.effect === "adjusted" ? "warn" : "plain" }, step.effect) },
    {
      name: "cause",
      cell: (step) => [
        step.cause,
        " ",
        IdLink(table, step.id),
        step.time !== null && h("small", null, Time(step.time)),
      ],
    },
    {
      name: "change",
      kind: "long",
      cell: (step) => step.deltas.map((/** @type {any} */ delta) => Effect(table, delta)),
    },
  ];
  return steps.length ? Table("History", columns, steps) : Empty("There are no changes here.");
}

/** @param {ViewProps} view @param {any[]} members */
function Events({ table, route }, members) {
  if (!members.length) return Empty("There are no events here.");
  /** @type {Column<any>[]} */
  const columns = [
    ...(table.status.job.id
      ? [{ name: "id", kind: "key", cell: (/** @type {any} */ { id }) => IdLink(table, id) }]
      : []),
    { name: "time", cell: (member) => Time(member.time) },
    ...Object.keys(members[0].fields).map((name) => ({
      name,
      kind: "value",
      cell: (/** @type {any} */ member) => Value(member.fields[name]),
    })),
    { name: "version", kind: "value", cell: (member) => VersionLink(route, member.version) },
  ];
  return Table("Events", columns, members);
}

/** An explanation gives a final row as its events give it now. `closed` is the row as it became final.
 * @param {ViewProps["table"]} table @param {TableRow | undefined} row @param {TableRow | undefined} closed @param {boolean} isAdjusted */
function Totals(table, row, closed, isAdjusted) {
  const value = (/** @type {string} */ name) => [
    Value(row?.[name]),
    isAdjusted && h("small", null, "closed at ", Value(closed?.[name])),
  ];
  return [
    !row && h(Notice, { tone: "info" }, "This window has no events left. Its history says why."),
    isAdjusted &&
      h(Notice, { tone: "warn" }, "This row was adjusted after it was closed. These values include the adjustments."),
    (row || isAdjusted) &&
      Facts(
        "tiles totals",
        table.values.map((name) => [name, value(name)]),
      ),
  ];
}

/** Whether a failure to explain means that the window is final and never had a row. A link from a refusal has the
 * version of that refusal, from which on the window is known to be final.
 * @param {ViewProps} view @param {Failure} error */
function isFinalAndEmpty({ table, route }, error) {
  const refused = route.query.get("refused");
  const isFinal = refused !== null && (!table.asOf || Number(table.asOf) >= Number(refused));
  return isFinal && error.message.includes("no row of that key");
}

/** @param {ViewProps} view */
export function RowStory(view) {
  const { table, route } = view;
  const key = route.query.getAll("key");
  const start = route.query.get("start");
  const subject = { key, start, as_of: table.asOf };
  const story = useLive(table, ["row", subject, pageOf(route), route.query.get("refused")], async (signal) => {
    let explanation;
    try {
      explanation = await table.get("explain", { ...subject, ...pageOf(route) }, signal);
    } catch (error) {
      if (!isFinalAndEmpty(view, /** @type {Failure} */ (error))) throw error;
      return { members: [], steps: [], member_count: 0, step_count: 0, hadNoEvents: true };
    }
    const [row] = explanation.rows;
    if (!table.status.job.adjust || (row && row.phase !== "final")) return { ...explanation, row, isAdjusted: false };
    const { rows } = await table.get("rows", { key, from: start, as_of: table.asOf, limit: 1 }, signal);
    const closed = rows.find((/** @type {TableRow} */ other) => other.start === (row?.start ?? start));
    return { ...explanation, row, closed, isAdjusted: table.values.some((name) => row?.[name] !== closed?.[name]) };
  });
  const { data } = story;
  const isHistory = route.query.get("list") === "history";
  const items = isHistory ? data?.steps : data?.members;
  const total = isHistory ? data?.step_count : data?.member_count;
  /** @param {string} list @param {string} label @param {number | undefined} size */
  const tab = (list, label, size) =>
    h(
      "a",
      { href: linkWith(route, { list, offset: "" }), "aria-current": isHistory === (list === "history") },
      label,
      size !== undefined && h("span", { class: "soft" }, ` ${count(size)}`),
    );
  const fields = Object.keys(data?.members[0]?.fields ?? {});
  const cells = (/** @type {any} */ member) => [
    member.id,
    member.time,
    member.version,
    ...fields.map((name) => member.fields[name]),
  ];
  const columns = ["id", "time", "version", ...fields];
  return h(
    "section",
    { class: "card" },
    Trail(table, key),
    h(
      "h2",
      { class: "subject", ...TAKES_LOST_FOCUS },
      h("span", null, Key(key)),
      h("span", { class: "bounds" }, Time(start), data?.row && [" to ", Time(data.row.end)]),
      data?.row && Phase(data.row.phase),
    ),
    h(
      "div",
      { class: "filters" },
      h(
        "nav",
        { class: "pills", "aria-label": "Lists" },
        tab("", "Events", data?.member_count),
        tab("history", "History", data?.step_count),
      ),
      h(Export, {
        isOffered: !isHistory && items?.length > 0,
        table,
        route: "explain",
        query: subject,
        list: "members",
        columns,
        cells,
      }),
    ),
    Loaded(story, ({ row, closed, isAdjusted, hadNoEvents }) =>
      hadNoEvents
        ? Empty("This window is final and had no events, so it has no row.")
        : [Totals(table, row, closed, isAdjusted), isHistory ? History(view, items) : Events(view, items)],
    ),
    Pager(route, { length: items?.length, total, hasMore: pageOf(route).offset + items?.length < total }),
  );
}
