// A table as its views see it: its columns, its routes, and the addresses of its views.
import { request } from "../common/api.js";
import { useResource } from "../common/resource.js";
import { link } from "../common/route.js";

export const POLL_MS = 1000;
/** A poll that is lost on the way must not hold up the next for long. */
export const POLL_TIMEOUT_MS = 15_000;

/** @param {string} name */
export const pathOf = (name) => `v1/tables/${encodeURIComponent(name)}`;

/** @param {Status} status */
export const refusedCount = ({ summary }) => summary.late + summary.future + summary.invalid;

/** The table's windows, in a few words.
 * @param {Status} status */
export function windowOf({ job }) {
  if (job.session) return `sessions with a gap of ${job.session}`;
  return job.sliding ? `sliding windows of ${job.sliding}, every ${job.slide}` : `tumbling windows of ${job.tumbling}`;
}

export class TableModel {
  /** @param {Status} status @param {string} asOf The version that is looked at, or "" for the newest. */
  constructor(status, asOf) {
    const { name, columns, job } = status;
    this.status = status;
    this.name = name;
    this.asOf = asOf;
    /** The columns of the key. */
    this.keys = columns.slice(0, job.key?.length ?? 0);
    /** The columns of the aggregates, which come after the bounds and before the members and the phase. */
    this.values = columns.slice(this.keys.length + 2, job.members ? -2 : -1);
    /** Anything that may have changed the data changes this. */
    this.revision = JSON.stringify([status.version, status.committed_at, status.log_bytes, status.trimmed_through]);
  }

  /** @param {TableRow} row @returns {string[]} */
  keyOf(row) {
    return this.keys.map((column) => row[column]);
  }

  /** The address of a view of this table, at the same version.
   * @param {string} view @param {Query} [query] */
  link(view, query = {}) {
    return link(["tables", this.name, view], { ...query, as_of: this.asOf });
  }

  /** @param {TableRow} row @param {Query} [query] */
  rowLink(row, query = {}) {
    return this.link("row", { key: this.keyOf(row), start: row.start, ...query });
  }

  /** @param {string} route @param {Query} query @param {AbortSignal} [signal] */
  get(route, query, signal) {
    return request(`${pathOf(this.name)}/${route}`, { query, signal });
  }
}

/** Data of a table that is loaded again whenever the table changes. `what` names it.
 * @template T
 * @param {TableModel} table @param {unknown} what @param {(signal: AbortSignal) => Promise<T>} load */
export function useLive(table, what, load) {
  // A rebuild gives a table other columns, under which its old rows must not be shown.
  return useResource(JSON.stringify([table.name, table.status.job, what]), load, { revision: table.revision });
}

/** The answer of a route of the table, kept fresh.
 * @param {TableModel} table @param {string} route @param {Query} query @returns {Resource<any>} */
export const useAnswer = (table, route, query) =>
  useLive(table, [route, query], (signal) => table.get(route, query, signal));
