// The records that a table refused, newest first.
import { Badge, Empty, Loaded, Table, Value, sentence } from "../common/widgets.js";
import { h } from "../vendor/preact.js";
import { Export } from "./export.js";
import { Pager, pageOf } from "./lists.js";
import { useAnswer } from "./model.js";

const EXPORTED = ["version", "input", "line", "reason", "message", "record"];

/** @param {ViewProps} view */
export function Refusals({ table, route }) {
  const page = useAnswer(table, "rejects", { through: table.asOf, newest_first: true, ...pageOf(route) });
  /** @type {Column<any>[]} */
  const columns = [
    { name: "version", cell: ({ version }) => String(version) },
    { name: "from", cell: ({ input, line }) => Value(`${input}:${line}`) },
    { name: "reason", cell: ({ reason }) => h(Badge, { tone: "bad" }, reason) },
    {
      name: "record",
      kind: "long",
      cell: ({ message, record, row, version }) => [
        h(
          "p",
          null,
          Value(sentence(message)),
          " ",
          row && h("a", { href: table.rowLink(row, { refused: version }) }, "Explain that row"),
        ),
        h("pre", null, record),
      ],
    },
  ];
  return h(
    "section",
    { class: "card" },
    h(
      "div",
      { class: "filters" },
      h("p", { class: "soft" }, "These records did not count in any row. The newest come first."),
      h(Export, { table, route: "rejects", query: { through: table.asOf }, list: "rejects", columns: EXPORTED }),
    ),
    Loaded(page, ({ rejects }) =>
      rejects.length ? Table("Refusals", columns, rejects) : Empty("There are no refusals."),
    ),
    Pager(route, { length: page.data?.rejects.length, hasMore: !!page.data?.next }),
  );
}
