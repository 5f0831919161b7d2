// Whether a table is keeping up: its sources and sinks, its parent, and what became of its records.
import { link } from "../common/route.js";
import { Badge, Empty, Facts, Table, Time, Value, count, counted } from "../common/widgets.js";
import { h } from "../vendor/preact.js";

/** The states of a source or a sink, from the worst to the best, each with its tone. */
const STATES = new Map([
  ["failed", "bad"],
  ["stopped", "bad"],
  ["waiting", "warn"],
  ["running", "good"],
]);

/** The worst that is known of a table, in a word or two.
 * @param {Status} status */
export function HealthBadge({ connectors = [], lag, rebuilding }) {
  const worst = [...STATES.keys()]
    .map((state) => connectors.find((connector) => connector.state === state))
    .find(Boolean);
  if (worst && worst.state !== "running")
    return h(Badge, { tone: STATES.get(worst.state) ?? "warn" }, `${worst.kind} ${worst.state}`);
  if (rebuilding !== undefined) return h(Badge, { tone: "warn" }, "rebuilding");
  if (lag) return h(Badge, { tone: "warn" }, `${counted(lag, "version")} behind`);
  if (worst) return h(Badge, { tone: "good" }, "running");
  return lag === 0 ? h(Badge, { tone: "good" }, "caught up") : h("span", { class: "soft" }, "no sources or sinks");
}

/** @type {Column<Connector>[]} */
const CONNECTOR_COLUMNS = [
  { name: "name", kind: "key", cell: ({ name, url }) => [Value(name), url !== name && h("small", null, Value(url))] },
  { name: "kind", cell: ({ kind }) => kind },
  { name: "state", cell: ({ state }) => h(Badge, { tone: STATES.get(state) ?? "plain" }, state) },
  {
    name: "lag",
    kind: "value",
    cell: ({ lag, lag_unit }) =>
      lag === null ? h("i", { class: "soft" }, "unknown") : [count(lag), h("small", null, lag_unit)],
  },
  { name: "last report", cell: ({ updated_at, owner }) => [Time(updated_at), owner && h("small", null, Value(owner))] },
  {
    name: "last error",
    kind: "long",
    cell: ({ last_error: error }) =>
      error ? [Value(error.message), h("small", null, Time(error.at))] : h("i", { class: "soft" }, "none"),
  },
];

/** @param {ViewProps} view */
export function Health({ table: { status } }) {
  const { connectors = [], job, lag } = status;
  /** @param {string} title @param {Children} content */
  const card = (title, content, style = "") => h("section", { class: `card ${style}` }, h("h2", null, title), content);
  const parent = job.from_table && h("a", { href: link(["tables", job.from_table, "health"]) }, Value(job.from_table));
  const flag = (/** @type {[string, any]} */ [name, value]) =>
    /** @type {[string, Children]} */ ([
      `--${name.replaceAll("_", "-")}`,
      name === "schedule" ? "given" : Value([value].flat().join(", ")),
    ]);
  return h(
    "div",
    { class: "cards" },
    card(
      "Sources and sinks",
      connectors.length
        ? Table("Sources and sinks", CONNECTOR_COLUMNS, connectors, ({ name }) => name)
        : Empty("No server runs a source or a sink for this table."),
      "full",
    ),
    card(
      "Progress",
      Facts("facts", [
        ["Last commit", Time(status.committed_at)],
        ["Watermark", Time(status.watermark)],
        status.held_by !== null && ["Held back by", Value(status.held_by)],
        !!parent && ["Parent", parent],
        !!parent && ["Behind its parent", lag === undefined ? "the parent is gone" : counted(lag, "version")],
        status.rebuilding !== undefined && ["Rebuild", `at version ${status.rebuilding} of ${status.version}`],
        ["Live events", count(status.live_events)],
        ["Log", counted(status.log_bytes, "byte")],
        status.trimmed_through > 0 && ["Trimmed through version", String(status.trimmed_through)],
      ]),
    ),
    card(
      "Records",
      Facts(
        "facts",
        Object.entries(status.summary).map(([outcome, number]) => [outcome, count(number)]),
      ),
    ),
    card("Definition", Facts("facts", Object.entries(job).map(flag))),
  );
}
