// Every record that named one id, and what became of each.
import { Badge, Empty, Loaded, Notice, Table, Value, count } from "../common/widgets.js";
import { h } from "../vendor/preact.js";
import { Trail, VersionLink } from "./lists.js";
import { useAnswer } from "./model.js";

const MAX_RECORDS = 1000;
const TONES = new Map([
  ["applied", "good"],
  ["refused", "bad"],
  ["unreadable", "bad"],
]);

/** A record's fields, with those of nested objects under dotted names.
 * @param {object} record @returns {[string, unknown][]} */
const fieldsOf = (record, prefix = "") =>
  Object.entries(record).flatMap(([name, value]) =>
    typeof value === "object" && value !== null && Object.keys(value).length
      ? fieldsOf(value, `${prefix}${name}.`)
      : [/** @type {[string, unknown]} */ ([prefix + name, value])],
  );

/** @param {object | string | null} record */
function Record(record) {
  if (record === null) return h("i", { class: "soft" }, "retracted by a command");
  if (typeof record === "string") return h("pre", null, record);
  const pair = (/** @type {[string, unknown]} */ [name, value]) =>
    h("span", { class: "pair" }, h("span", { class: "soft" }, name), " ", Value(value));
  return h("div", { class: "pairs" }, fieldsOf(record).map(pair));
}

/** @param {ViewProps} view */
export function EventRecords({ table, route }) {
  const id = route.query.get("id") ?? "";
  const history = useAnswer(table, "events/history", { id: [id], limit: MAX_RECORDS });
  /** @type {Column<any>[]} */
  const columns = [
    { name: "version", cell: ({ version }) => VersionLink(route, version) },
    { name: "operation", cell: ({ op }) => op },
    {
      name: "outcome",
      cell: ({ outcome, reason }) => [
        h(Badge, { tone: TONES.get(outcome) ?? "plain" }, outcome),
        reason && h("small", null, reason),
      ],
    },
    { name: "from", cell: ({ input, line }) => input && Value(`${input}:${line}`) },
    { name: "record", kind: "long", cell: ({ record }) => Record(record) },
  ];
  /** @param {{records: any[], next: string | null}} page */
  function show({ records, next }) {
    const known = records.filter(({ version }) => !table.asOf || version <= Number(table.asOf));
    const more = `These are the first ${count(records.length)} records. retide table events --history lists them all.`;
    return [
      known.length ? Table("Records", columns, known) : Empty("No record has named this id."),
      next && known.length === records.length && h(Notice, { tone: "info" }, more),
    ];
  }
  return h(
    "section",
    { class: "card" },
    Trail(table),
    h("h2", { class: "subject" }, "Records of the id ", Value(id)),
    Loaded(history, show),
  );
}
