// A table's rows: all of them with a search, or those of one key with its chart.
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
  valueColumns,
} from "./lists.js";
import { useAnswer } from "./model.js";

/** @param {ViewProps} view @returns {Query} */
const queryOf = ({ table, route }) => ({
  ...periodOf(route),
  key: route.query.getAll("key"),
  search: route.query.get("search"),
  restated: route.query.get("restated"),
  as_of: table.asOf,
});

/** @param {ViewProps["table"]} table @param {TableRow[]} rows @param {boolean} [hasKey] */
export function RowTable(table, rows, hasKey) {
  /** @type {Column<TableRow>} */
  const phase = { name: "phase", cell: (row) => Phase(row.phase) };
  const columns = [...identityColumns(table, hasKey), ...valueColumns(table.values), phase, explainColumn(table)];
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

/** @param {ViewProps & {hasKey: boolean}} props */
function RowList({ table, route, hasKey }) {
  const page = useAnswer(table, "rows", { ...queryOf({ table, route }), ...pageOf(route) });
  const isFiltered = ["search", "from", "to", "key", "offset"].some((name) => route.query.has(name));
  const none = isFiltered ? "No rows match." : "This table has no rows.";
  return h(
    Fragment,
    null,
    Loaded(page, ({ rows }) => (rows.length ? RowTable(table, rows, hasKey) : Empty(none))),
    Pager(route, { length: page.data?.rows.length, hasMore: !!page.data?.next }),
  );
}

/** A link to the key that is exactly what was searched for. It is found at once, however many rows a search must read.
 * @param {{table: ViewProps["table"], text: string}} props */
function ExactMatch({ table, text }) {
  const { data } = useAnswer(table, "rows", { key: [text], as_of: table.asOf, limit: 1 });
  const href = table.link("key", { key: [text] });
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
    text && table.keys.length === 1 && h(ExactMatch, { table, text }),
    !table.keys.length && h("p", { class: "match" }, h("a", { href: table.link("key") }, "Show as a chart")),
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
    Trail(table),
    h("h2", { class: "subject" }, h("span", null, Key(key))),
    RowFilters(view),
    h(KeyChart, { ...view, query: queryOf(view) }),
    h(RowList, { ...view, hasKey: false }),
  );
}
