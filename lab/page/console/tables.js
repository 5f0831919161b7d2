// The list of a server's tables.
import { request } from "../common/api.js";
import { useResource } from "../common/resource.js";
import { link } from "../common/route.js";
import { Empty, Loaded, Table, Time, Value, count } from "../common/widgets.js";
import { Fragment, h } from "../vendor/preact.js";
import { HealthBadge } from "./health.js";
import { POLL_MS, POLL_TIMEOUT_MS, refusedCount, windowOf } from "./model.js";

/** @type {Column<Status>[]} */
const COLUMNS = [
  {
    name: "table",
    kind: "key",
    cell: (status) => [
      h("a", { href: link(["tables", status.name, "rows"]) }, Value(status.name)),
      h("small", null, windowOf(status)),
    ],
  },
  { name: "health", cell: HealthBadge },
  { name: "watermark", cell: (status) => Time(status.watermark) },
  { name: "version", kind: "value", cell: (status) => String(status.version) },
  { name: "live rows", kind: "value", cell: (status) => count(status.live_rows) },
  { name: "final rows", kind: "value", cell: (status) => count(status.final_rows) },
  {
    name: "refused",
    kind: "value",
    cell: (status) =>
      refusedCount(status)
        ? h("a", { href: link(["tables", status.name, "refusals"]) }, count(refusedCount(status)))
        : "0",
  },
];

export function TableList() {
  /** @type {Resource<{tables: Status[]}>} */
  const list = useResource("tables", (signal) => request("v1/tables", { signal, timeoutMs: POLL_TIMEOUT_MS }), {
    everyMs: 2 * POLL_MS,
  });
  const none = [
    "This store has no tables yet. ",
    h("code", null, "retide table create"),
    " makes one. Until then, try ",
    h("a", { href: link(["playground"]) }, "the playground"),
    ".",
  ];
  return h(
    Fragment,
    null,
    h("div", { class: "heading" }, h("h1", null, "Tables")),
    h(
      "section",
      { class: "card" },
      Loaded(list, ({ tables }) =>
        tables.length ? Table("Tables", COLUMNS, tables, ({ name }) => name) : Empty(none),
      ),
    ),
  );
}
