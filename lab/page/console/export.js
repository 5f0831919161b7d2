// Saves a whole list as CSV. It follows cursors, so all of the file is of one version.
import { Button, Notice, count, download, sentence } from "../common/widgets.js";
import { useEffect, useRef, useState } from "../vendor/hooks.js";
import { Fragment, h } from "../vendor/preact.js";

const PAGE_SIZE = 10_000;

/** A cell as the command writes it. An apostrophe keeps a spreadsheet from running text as a formula.
 * @param {unknown} value */
function cellOf(value) {
  if (value === null || value === undefined) return "";
  const text = typeof value === "object" ? JSON.stringify(value) : String(value);
  const isNumber = /^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$/.test(text);
  const marked = /^([\t\r]|\s*[=+\-@])/.test(text) && !isNumber ? `'${text}` : text;
  return /[,"\n\r;\t]/.test(text) ? `"${marked.replaceAll('"', '""')}"` : marked;
}

/** @param {unknown[]} values */
const lineOf = (values) => `${values.map(cellOf).join(",")}\n`;

/** Lists that differ in their values get different names, so that one file is not taken for another.
 * @param {ViewProps["table"]} table @param {string} list @param {Query} query */
function fileNameOf(table, list, query) {
  const restated = query.restated === "true" ? "-restated" : "";
  const past = table.asOf ? `-as-of-${table.asOf}` : "";
  return `${table.name}-${list}${restated}${past}.csv`;
}

/**
 * Removing this from the page cancels its export. So a view keeps it while a page loads, and sets `isOffered` instead.
 *
 * @param {object} props
 * @param {ViewProps["table"]} props.table
 * @param {string} props.route
 * @param {Query} props.query
 * @param {string} props.list The member of a page that has its items.
 * @param {string[]} props.columns
 * @param {boolean} [props.isOffered] Whether an export can be started.
 * @param {(item: any) => unknown[]} [props.cells] By default, an item's members of the columns' names.
 */
export function Export({
  table,
  route,
  query,
  list,
  columns,
  isOffered = true,
  cells = (item) => columns.map((name) => item[name]),
}) {
  const [progress, setProgress] = useState(/** @type {number | null} */ (null));
  const [problem, setProblem] = useState("");
  const running = useRef(new AbortController());
  useEffect(() => () => running.current.abort(), []);

  async function save() {
    running.current = new AbortController();
    const { signal } = running.current;
    const parts = [lineOf(columns)];
    let saved = 0;
    setProblem("");
    try {
      let cursor;
      do {
        setProgress(saved);
        const page = await table.get(route, { ...query, limit: PAGE_SIZE, cursor }, signal);
        parts.push(page[list].map((/** @type {any} */ item) => lineOf(cells(item))).join(""));
        saved += page[list].length;
        cursor = page.next;
      } while (cursor);
      download(fileNameOf(table, list, query), parts);
    } catch (error) {
      if (!signal.aborted) setProblem(`Nothing was exported. ${sentence(/** @type {Error} */ (error).message)}`);
    }
    setProgress(null);
  }
  const label = progress === null ? "Export CSV" : `Cancel the export (${count(progress)} so far)`;
  return h(
    Fragment,
    null,
    (isOffered || progress !== null) &&
      h(Button, { class: "export", onClick: () => (progress === null ? save() : running.current.abort()) }, label),
    problem && h(Notice, { tone: "bad" }, problem),
  );
}
