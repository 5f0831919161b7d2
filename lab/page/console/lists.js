// What the console's lists share: filters, pages and columns.
//
// A page is asked for by its offset, and not by a cursor, which would keep it at the version of the first page.
import { isTicks } from "../common/axis.js";
import { go, linkWith } from "../common/route.js";
import { Field, Key, Time, Value, count, submitted } from "../common/widgets.js";
import { h } from "../vendor/preact.js";

const PAGE_SIZE = 50;

/** The place in its list of the page that the address names.
 * @param {Route} route */
export function pageOf({ query }) {
  const offset = Number(query.get("offset"));
  return { offset: Number.isSafeInteger(offset) && offset > 0 ? offset : 0, limit: PAGE_SIZE };
}

/** Links to the other pages. They stay in place while a page loads, so they keep the focus.
 * @param {Route} route @param {{length?: number, hasMore?: boolean, total?: number}} page */
export function Pager(route, { length, hasMore, total }) {
  const { offset } = pageOf(route);
  /** @param {string} label @param {number} to @param {boolean} isOn */
  const turn = (label, to, isOn) =>
    h(
      "a",
      {
        key: label,
        class: "button",
        href: linkWith(route, { offset: (isOn ? to : offset) || "" }),
        "aria-disabled": !isOn,
      },
      label,
    );
  const known = total ?? (hasMore ? 0 : offset + (length ?? 0));
  const range = length ? `${count(offset + 1)}–${count(offset + length)}${known ? ` of ${count(known)}` : ""}` : "";
  const last = total ? Math.floor((total - 1) / PAGE_SIZE) * PAGE_SIZE : 0;
  return h(
    "nav",
    { class: "pager", "aria-label": "Pages", hidden: offset === 0 && !hasMore && !length },
    h("span", { class: "soft" }, range),
    (offset > 0 || hasMore) && [
      turn("First", 0, offset > 0),
      turn("Previous", Math.max(0, offset - PAGE_SIZE), offset > 0),
      // A page of very large items is cut short, so the next starts where this one ends.
      turn("Next", offset + (length ?? 0), !!hasMore),
      total !== undefined && turn("Last", last, offset < last),
    ],
  );
}

/** The period that the address names.
 * @param {Route} route */
export const periodOf = ({ query }) => ({ from: query.get("from"), to: query.get("to") });

/** Where a typed time lies. Only times of one form can be compared, since one with no offset is in the table's zone.
 * @param {string} text */
function placeOf(text) {
  if (isTicks(text)) return { form: "ticks", position: Number(text) };
  const [, date, clock = "00:00", offset] = /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(Z|[+-][\d:]+)?)?$/.exec(text) ?? [];
  return { form: offset ? "absolute" : "local", position: date ? Date.parse(`${date}T${clock}${offset ?? "Z"}`) : NaN };
}

/** What to say of an empty list if its period ends before it starts. Otherwise it is empty.
 * @param {Route} route */
export function periodProblem({ query }) {
  const [from, to] = ["from", "to"].map((name) => placeOf(query.get(name)?.trim() ?? ""));
  const isBackwards = from.form === to.form && to.position < from.position;
  return isBackwards ? "To is before From. Swap them, or clear one." : "";
}

/** An example of a time, in the form that a table takes.
 * @param {ViewProps["table"]} table */
export function exampleTime({ status: { job } }) {
  return /[a-z]/i.test(job.tumbling ?? job.sliding ?? job.session) ? "YYYY-MM-DD" : "ticks";
}

/** A form whose fields are parameters of the address: those that are given, and the period.
 * @param {ViewProps} view @param {Children} fields @param {Children} [options] */
export function Filters({ table, route }, fields, options) {
  /** @param {string} label @param {string} name */
  const time = (label, name) =>
    h(Field, { label, name, value: route.query.get(name) ?? "", placeholder: exampleTime(table) });
  return h(
    "form",
    {
      class: "filters",
      role: "search",
      onSubmit: submitted((values) => go(linkWith(route, { ...values, offset: "" }))),
    },
    fields,
    time("From", "from"),
    time("To", "to"),
    h("button", { class: "primary" }, "Search"),
    options,
  );
}

/** A box that sets a parameter of the address to `true`.
 * @param {Route} route @param {string} name @param {string} label */
export function Toggle(route, name, label) {
  const checked = route.query.get(name) === "true";
  const onChange = () => go(linkWith(route, { [name]: checked ? "" : "true", offset: "" }));
  return h("label", { class: "check" }, h("input", { type: "checkbox", checked, onChange }), label);
}

/** The columns that say which row an item is about. Each part of the key leads to the key's chart.
 * @param {ViewProps["table"]} table @param {boolean} [hasKey]
 * @param {Query} [kept] Further parameters for the key's address.
 * @returns {Column<TableRow>[]} */
export function identityColumns(table, hasKey = true, kept = {}) {
  const keys = (hasKey ? table.keys : []).map((name) => ({
    name,
    kind: "key",
    cell: (/** @type {TableRow} */ row) =>
      h("a", { href: table.link("key", { key: table.keyOf(row), ...kept }) }, Value(row[name])),
  }));
  return [
    ...keys,
    ...["start", "end"].map((name) => ({ name, cell: (/** @type {TableRow} */ row) => Time(row[name]) })),
  ];
}

/** @param {string[]} names @returns {Column<TableRow>[]} */
export const valueColumns = (names) => names.map((name) => ({ name, kind: "value", cell: (row) => Value(row[name]) }));

/** @param {ViewProps["table"]} table @returns {Column<TableRow>} */
export const explainColumn = (table) => ({
  name: "",
  kind: "action",
  cell: (row) =>
    h("a", { href: table.rowLink(row), "aria-label": `Explain ${table.keyOf(row).join(" ")} ${row.start}` }, "Explain"),
});

/** A link to the records of an id.
 * @param {ViewProps["table"]} table @param {string | null} id */
export const IdLink = (table, id) => id !== null && h("a", { href: table.link("event", { id }) }, Value(id));

/** A link to the table as it was at a version.
 * @param {Route} route @param {number | string} version */
export const VersionLink = (route, version) =>
  h(
    "a",
    { class: "number", href: linkWith(route, { as_of: version, offset: "" }), title: "Look at this version" },
    String(version),
  );

/** The way back from a key or a row.
 * @param {ViewProps["table"]} table @param {string[]} [key] @param {Query} [kept] Further parameters for the links. */
export const Trail = (table, key, kept = {}) =>
  h(
    "nav",
    { class: "trail", "aria-label": "Back" },
    h("a", { href: table.link("rows", kept) }, "All rows"),
    key && [" › ", h("a", { href: table.link("key", { key, ...kept }) }, Key(key))],
  );
