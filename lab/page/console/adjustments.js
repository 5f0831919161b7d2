// What changed in rows after they were closed.
import { Empty, Field, Loaded, Table, Value } from "../common/widgets.js";
import { h } from "../vendor/preact.js";
import { Export } from "./export.js";
import {
  Filters,
  Pager,
  Toggle,
  VersionLink,
  explainColumn,
  identityColumns,
  pageOf,
  periodOf,
  periodProblem,
} from "./lists.js";
import { useAnswer } from "./model.js";

/** @param {string} name @returns {Column<TableRow>} */
const changeColumn = (name) => ({
  name,
  kind: "value",
  cell(adjustment) {
    const change = adjustment[`change_${name}`];
    const direction = change === "0" ? "soft" : change?.startsWith("-") ? "down" : "up";
    return [
      change !== undefined && h("b", { class: direction }, Value(change)),
      h("small", null, Value(adjustment[`before_${name}`]), " → ", Value(adjustment[`after_${name}`])),
    ];
  },
});

/** @param {ViewProps} view */
export function Adjustments(view) {
  const { table, route } = view;
  const key = route.query.getAll("key");
  const query = { ...periodOf(route), key, net: route.query.get("net"), through: table.asOf };
  const page = useAnswer(table, "adjustments", { ...query, ...pageOf(route) });
  /** @type {Column<TableRow>} */
  const version = { name: "version", kind: "value", cell: (adjustment) => VersionLink(route, adjustment.version) };
  // A key may have adjustments and no final row, so its link leads to the restated rows.
  const columns = [
    ...identityColumns(table, true, { restated: true }),
    version,
    ...table.values.map(changeColumn),
    explainColumn(table),
  ];
  const first = page.data?.adjustments[0];
  // An object does not keep the order of names such as "1", so the columns are listed anew.
  const exported = [...table.keys, "start", "end", "version"].concat(
    table.values.flatMap((name) =>
      [`before_${name}`, `after_${name}`, `change_${name}`].filter((column) => column in (first ?? {})),
    ),
  );
  return h(
    "section",
    { class: "card" },
    Filters(
      view,
      table.keys.length > 0 &&
        h(Field, {
          label: table.keys[0],
          name: "key",
          value: key[0] ?? "",
          placeholder: "its whole value",
          wide: true,
        }),
      [
        Toggle(route, "net", "Net for each row"),
        h(Export, { isOffered: !!first, table, route: "adjustments", query, list: "adjustments", columns: exported }),
      ],
    ),
    Loaded(page, ({ adjustments }) =>
      adjustments.length
        ? Table("Adjustments", columns, adjustments)
        : Empty(periodProblem(route) || "There are no adjustments here."),
    ),
    Pager(route, { length: page.data?.adjustments.length, hasMore: !!page.data?.next }),
  );
}
