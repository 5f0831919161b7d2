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

/** A child has no lag once its parent is dropped, or it has been replaced by a rebuild. Its rows then stand still.
 * @param {Status} status */
const isCutOff = ({ job, lag }) => !!job.from_table && lag === undefined;

/** Whether every view of the table must warn of its health. A connector that is running is often a little behind.
 * @param {Status} status */
export const hasTrouble = (status) =>
  isCutOff(status) || !!status.lag || !!status.connectors?.some(({ state }) => state !== "running");

/** A connector's unit of lag, in the number that suits its lag.
 * @param {Connector} connector */
const unitOf = ({ lag, lag_unit }) => (lag === 1 ? lag_unit.replace(/s$/, "") : lag_unit);

/** The worst that is known of a table, in a word or two.
 * @param {Status} status */
export function HealthBadge(status) {
  const { connectors = [], lag, rebuilding } = status;
  const worst = [...STATES.keys()]
    .map((state) => connectors.find((connector) => connector.state === state))
    .find(Boolean);
  if (worst && worst.state !== "running")
    return h(Badge, { tone: STATES.get(worst.state) ?? "warn" }, `${worst.kind} ${worst.state}`);
  if (isCutOff(status)) return h(Badge, { tone: "bad" }, "not following its parent");
  if (rebuilding !== undefined) return h(Badge, { tone: "warn" }, "rebuilding");
  if (lag) return h(Badge, { tone: "warn" }, `${counted(lag, "version")} behind`);
  const [slowest] = connectors.toSorted((a, b) => (b.lag ?? 0) - (a.lag ?? 0));
  if (slowest?.lag) return h(Badge, { tone: "warn" }, `${count(slowest.lag)} ${unitOf(slowest)} behind`);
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
    cell: (connector) =>
      connector.lag === null
        ? h("i", { class: "soft" }, "unknown")
        : [count(connector.lag), h("small", null, unitOf(connector))],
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
        !!parent && ["Behind its parent", lag === undefined ? "it no longer follows it" : counted(lag, "version")],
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
