// The frame around every view of a table. It polls the status, whose changes make the views load again.
import { request } from "../common/api.js";
import { useResource } from "../common/resource.js";
import { link } from "../common/route.js";
import { Badge, Empty, Facts, Loaded, Notice, Time, Value, count } from "../common/widgets.js";
import { Fragment, h } from "../vendor/preact.js";
import { Adjustments } from "./adjustments.js";
import { ClosePeriod } from "./close.js";
import { EventRecords } from "./event.js";
import { Health, HealthBadge, hasTrouble } from "./health.js";
import { POLL_MS, POLL_TIMEOUT_MS, TableModel, pathOf, refusedCount, windowOf } from "./model.js";
import { Refusals } from "./refusals.js";
import { RowStory } from "./row.js";
import { KeyRows, Rows } from "./rows.js";
import { TimeTravel } from "./time-travel.js";

/** Each view, with the tab that it is under. Those that are only about the present do not travel in time.
 * @type {Map<string, {View: (props: ViewProps) => Children, tab: string, isPresent?: boolean}>} */
const VIEWS = new Map([
  ["rows", { View: Rows, tab: "rows" }],
  ["key", { View: KeyRows, tab: "rows" }],
  ["row", { View: RowStory, tab: "rows" }],
  ["event", { View: EventRecords, tab: "rows" }],
  ["refusals", { View: Refusals, tab: "refusals" }],
  ["adjustments", { View: Adjustments, tab: "adjustments" }],
  ["health", { View: Health, tab: "health", isPresent: true }],
  ["close", { View: ClosePeriod, tab: "close", isPresent: true }],
]);

/** A status is always of the present, so above a view of the past each figure says so.
 * @param {Status} status @param {boolean} isPast */
function Summary(status, isPast) {
  const now = isPast ? " now" : "";
  return Facts("tiles", [
    [`Version${now}`, String(status.version)],
    [`Watermark${now}`, Time(status.watermark)],
    [`Records${now}`, count(status.summary.read)],
    [`Live rows${now}`, count(status.live_rows)],
    [`Final rows${now}`, count(status.final_rows)],
  ]);
}

/** @param {{status: Status, route: Route, canWrite: boolean}} props */
function Body({ status, route, canWrite }) {
  const viewName = route.path[2] ?? "rows";
  const view = VIEWS.get(viewName);
  const table = new TableModel(status, route.query.get("as_of") ?? "");
  const refused = refusedCount(status);
  /** @param {string} name @param {Children[]} label */
  const tab = (name, ...label) =>
    h("a", { href: table.link(name), "aria-current": view?.tab === name && "page" }, label);
  /** @type {Children} */
  let content = view ? h(view.View, { key: viewName, table, route }) : Empty("There is no such view.");
  if (viewName === "close" && !canWrite)
    content = h(Notice, { tone: "info" }, "A read-only token cannot close a period.");
  return h(
    Fragment,
    null,
    Summary(status, !!table.asOf && !view?.isPresent),
    h(
      "div",
      { class: "toolbar" },
      h(
        "nav",
        { class: "tabs", "aria-label": "Views" },
        tab("rows", "Rows"),
        tab("refusals", "Refusals", refused > 0 && h(Badge, { tone: "bad" }, count(refused))),
        status.job.adjust && tab("adjustments", "Adjustments"),
        tab("health", "Health", hasTrouble(status) && HealthBadge(status)),
        canWrite && !status.job.from_table && tab("close", "Close a period"),
      ),
    ),
    !view?.isPresent && h(TimeTravel, { table, route }),
    content,
  );
}

/** @param {{name: string, route: Route, canWrite: boolean}} props */
export function TablePage({ name, route, canWrite }) {
  /** @type {Resource<Status>} */
  const status = useResource(name, (signal) => request(pathOf(name), { signal, timeoutMs: POLL_TIMEOUT_MS }), {
    everyMs: POLL_MS,
  });
  const { data, error, isSlow } = status;
  const isPast = !!route.query.get("as_of") && !VIEWS.get(route.path[2])?.isPresent;
  const [tone, freshness] =
    error || isSlow ? ["bad", "Out of date"] : isPast ? ["warn", "In the past"] : ["good", "Live"];
  return h(
    Fragment,
    null,
    h(
      "div",
      { class: "heading" },
      h("a", { href: link(["tables"]), class: "soft" }, "Tables"),
      h("span", { class: "faint" }, "/"),
      h("h1", null, Value(name)),
      data && h("span", { class: "soft about" }, windowOf(data)),
      data && h("span", { class: `pulse ${tone}` }, freshness),
    ),
    Loaded(status, (status) => h(Body, { status, route, canWrite })),
  );
}
