// A table's rows: all of them with a search, or those of one key with its chart.
import { linkWith } from "../common/route.js";
import { Empty, Field, Key, Loaded, Phase, Table } from "../common/widgets.js";
import { Fragment, h } from "../vendor/preact.js";
import { KeyChart } from "./chart.js";
import { Export } from "./export.js";
import {
  Filters,
  Pager,
  Toggle,
  Trail,
  explainColumn,
  identityColumns,
  pageOf,
  periodOf,
  periodProblem,
  valueColumns,
} from "./lists.js";
import { useAnswer } from "./model.js";

/** @param {Route} route */
const isRestated = (route) => route.query.get("restated") === "true";

/** Links between all rows and those of a key keep "With adjustments", or the values would change without a word.
 * @param {Route} route @returns {Query} */
const keptOf = (route) => (isRestated(route) ? { restated: true } : {});

/** @param {ViewProps} view @returns {Query} */
const queryOf = ({ table, route }) => ({
  ...periodOf(route),
  key: route.query.getAll("key"),
  search: route.query.get("search")?.trim(),
  restated: route.query.get("restated"),
  as_of: table.asOf,
});

/** @param {ViewProps["table"]} table @param {TableRow[]} rows @param {boolean} [hasKey] @param {Query} [kept] */
export function RowTable(table, rows, hasKey, kept) {
  /** @type {Column<TableRow>} */
  const phase = { name: "phase", cell: (row) => Phase(row.phase) };
  const columns = [...identityColumns(table, hasKey, kept), ...valueColumns(table.values), phase, explainColumn(table)];
  return Table("Rows", columns, rows, (row) => JSON.stringify([table.keyOf(row), row.start]));
}

/** @param {ViewProps} view @param {Children} [fields] */
function RowFilters(view, fields) {
  const { table, route } = view;
  return Filters(view, fields, [
    table.status.job.adjust && Toggle(route, "restated", "With adjustments"),
    h(Export, { table, route: "rows", query: queryOf(view), list: "rows", columns: table.status.columns }),
  ]);
}

/** Whether the table may have adjustments that the view leaves out.
 * @param {ViewProps} view */
const omitsAdjustments = ({ table, route }) => !!table.status.job.adjust && !isRestated(route);

/** @param {Route} route @param {string} label */
const RestatedLink = (route, label) => h("a", { href: linkWith(route, { restated: true, offset: "" }) }, label);

/** @param {ViewProps} view */
function NoRows(view) {
  const { table, route } = view;
  if (table.asOf === "0") return Empty("There are no rows before the table was created.");
  const problem = periodProblem(route);
  if (problem) return Empty(problem);
  const isFiltered = ["search", "from", "to", "key", "offset"].some((name) => route.query.has(name));
  return Empty([
    isFiltered ? "No rows match." : "This table has no rows.",
    omitsAdjustments(view) && [
      " A row whose events all came after it was closed is shown only ",
      RestatedLink(route, "With adjustments"),
      ".",
    ],
  ]);
}

/** @param {ViewProps & {hasKey: boolean}} props */
function RowList({ table, route, hasKey }) {
  const page = useAnswer(table, "rows", { ...queryOf({ table, route }), ...pageOf(route) });
  const hint =
    omitsAdjustments({ table, route }) &&
    h(
      "p",
      { class: "soft match" },
      "Final rows are shown as they were closed, and may have been adjusted since. ",
      RestatedLink(route, "Show them with adjustments"),
    );
  return h(
    Fragment,
    null,
    Loaded(page, ({ rows }) =>
      rows.length ? [hint, RowTable(table, rows, hasKey, keptOf(route))] : NoRows({ table, route }),
    ),
    Pager(route, { length: page.data?.rows.length, hasMore: !!page.data?.next }),
  );
}

/** A link to the key that is exactly what was searched for. It is found at once, however many rows a search must read.
 * Its text is not trimmed, since a key can start or end with a space.
 * @param {{table: ViewProps["table"], text: string, kept: Query}} props */
function ExactMatch({ table, text, kept }) {
  const { data } = useAnswer(table, "rows", { key: [text], ...kept, as_of: table.asOf, limit: 1 });
  const href = table.link("key", { key: [text], ...kept });
  return data?.rows.length > 0 && h("p", { class: "match" }, "Exact match: ", h("a", { href }, Key([text])));
}

/** @param {ViewProps} view */
export function Rows(view) {
  const { table, route } = view;
  const text = route.query.get("search") ?? "";
  const search = { label: "Key contains", name: "search", value: text, placeholder: table.keys.join(", "), wide: true };
  return h(
    "section",
    { class: "card" },
    RowFilters(view, table.keys.length > 0 && h(Field, search)),
    text && table.keys.length === 1 && h(ExactMatch, { table, text, kept: keptOf(route) }),
    !table.keys.length &&
      h("p", { class: "match" }, h("a", { href: table.link("key", keptOf(route)) }, "Show as a chart")),
    h(RowList, { ...view, hasKey: true }),
  );
}

/** @param {ViewProps} view */
export function KeyRows(view) {
  const { table, route } = view;
  const key = route.query.getAll("key");
  if (key.length !== table.keys.length) return Empty("This address does not name one key of this table.");
  return h(
    "section",
    { class: "card" },
    Trail(table, undefined, keptOf(route)),
    h("h2", { class: "subject" }, h("span", null, Key(key))),
    RowFilters(view),
    h(KeyChart, { ...view, query: queryOf(view) }),
    h(RowList, { ...view, hasKey: false }),
  );
}
