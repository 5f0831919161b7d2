// The server's own tables, and why their rows are as they are.
import { request } from "./backend.js";
import { badge, byId, complain, empty, html, show, table } from "./dom.js";
import { deltaList } from "./panels.js";

const [REFRESH_MS, PAGE] = [1000, 200];

/** @typedef {Record<string, any> & {phase: string}} LiveRow */
/** @typedef {{name: string, version: number, columns: string[], job: {key?: string[]}} & Record<string, any>} Status */

let [chosen, cursor, shown] = ["", "", ""];

/** @param {Status} status @param {LiveRow} row */
async function explain({ name, job, columns }, row) {
  const keys = job.key ?? [];
  const query = new URLSearchParams([
    ...columns.slice(0, keys.length).map((part) => ["key", row[part]]),
    ["at", row.start],
  ]);
  const { members, steps, abridged } = await request(`v1/tables/${encodeURIComponent(name)}/explain?${query}`);
  const values = columns.slice(keys.length + 2, -1).filter((column) => column !== "members");
  const spell = (/** @type {LiveRow} */ row) =>
    `[${row.start}, ${row.end}) ${values.map((column) => `${column} ${row[column]}`).join(", ")}`;
  const change = (/** @type {any} */ step) => [
    html("h3", {}, `v${step.version}: ${step.effect} by ${step.cause} ${step.id ?? ""}`),
    deltaList(step.deltas, spell),
  ];
  const member = (/** @type {any} */ { version, id, time, fields }) => [
    `v${version}`,
    id ?? "",
    String(time),
    Object.entries(fields)
      .map((field) => field.join(" "))
      .join(", "),
  ];
  show(
    "explanation",
    table(["version", "member", "time", "fields"], members.slice(0, PAGE).map(member)),
    ...steps.slice(-PAGE).flatMap(change),
    (abridged || Math.max(members.length, steps.length) > PAGE) &&
      empty("There is more: retide table explain lists it."),
  );
}

/** @param {Status} status */
async function showTable(status) {
  const { late, future, invalid, read } = status.summary;
  const facts = {
    Version: status.version,
    Watermark: status.watermark ?? "none yet",
    Records: read,
    Refused: late + future + invalid,
    "Live rows": status.live_rows,
    "Final rows": status.final_rows,
  };
  show(
    "status",
    ...Object.entries(facts).map(([name, value]) =>
      html("div", { class: "card" }, html("dt", {}, name), html("dd", {}, value.toLocaleString("en"))),
    ),
  );
  const page = await request(
    `v1/tables/${encodeURIComponent(status.name)}/rows?limit=${PAGE}${cursor && `&cursor=${cursor}`}`,
  );
  const cells = (/** @type {LiveRow} */ row, /** @type {number} */ nth) => [
    html("button", { "data-name": `row ${nth}`, click: () => explain(status, row).catch(complain) }, "Explain"),
    ...status.columns.map((column) => (column === "phase" ? badge(row.phase) : String(row[column] ?? ""))),
  ];
  const turn = (/** @type {string} */ label, /** @type {string} */ to) =>
    html("button", { "data-name": label, click: () => choose(chosen, to) }, label);
  show(
    "live-rows",
    page.rows.length ? table(["", ...status.columns], page.rows.map(cells)) : empty("There are no rows."),
    !!cursor && turn("First page", ""),
    !!page.next && turn("Next page", page.next),
  );
}

/** @param {string} name @param {string} page */
function choose(name, page) {
  [chosen, cursor] = [name, page];
  show("explanation", empty("Choose a row, to see its members and each change that made, merged, split or closed it."));
  return refresh().catch(complain);
}

async function refresh() {
  const { tables } = /** @type {{tables: Status[]}} */ (await request("v1/tables"));
  const status = tables.find(({ name }) => name === chosen) ?? tables[0];
  const look = JSON.stringify([tables.map(({ name }) => name), status, cursor]);
  if (look === shown) return;
  [chosen, shown] = [status?.name, look];
  show(
    "tables",
    ...tables.map(({ name }) =>
      html("button", { "data-name": name, "aria-pressed": name === chosen, click: () => choose(name, "") }, name),
    ),
  );
  if (status) return showTable(status);
  show("status");
  show("live-rows", empty("This store has no tables yet. retide table create makes one."));
}

/** Keeps the view fresh while it is shown. */
export async function watchTables() {
  await choose(chosen, "");
  while (!byId("live").hidden) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    await refresh().catch(complain);
  }
}
