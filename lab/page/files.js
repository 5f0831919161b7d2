// The user's own files, in and out.
import { readFile } from "./backend.js";
import { ask, html, show } from "./dom.js";

const MAX_FILE_BYTES = 16 << 20;
const USUAL_NAMES = {
  time: /^(at|t|ts)$|time|date/i,
  key: /^k$|key|user|customer|device|client|account/i,
  id: /^(event_?)?id$/i,
  op: /^op(eration)?$/i,
  value: /^v$|value|amount|cents|total|tokens|bytes/i,
};

/** Asks which field is which. Gives nothing if the user cancels.
 * @param {File} file @returns {Promise<{commands: Command[], notes: string[]} | undefined>} */
export async function importFile(file) {
  if (file.size > MAX_FILE_BYTES)
    throw new Error("The lab opens files of at most 16 MiB. Cut it short, or use retide window.");
  const { fields } = /** @type {{fields: string[]}} */ (await readFile(file, {}));
  if (!fields.length) throw new Error(`${file.name} has no records.`);
  const picker = (/** @type {[string, RegExp]} */ [role, usual]) => {
    const guess = fields.find((field) => usual.test(field));
    const options = fields.map((field) =>
      html("option", { value: field, ...(field === guess && { selected: "" }) }, field),
    );
    return html(
      "label",
      {},
      role,
      html("select", { name: role }, role !== "time" && html("option", { value: "" }, "none"), ...options),
    );
  };
  show("pickers", ...Object.entries(USUAL_NAMES).map(picker));
  const columns = await ask("columns");
  return columns && readFile(file, Object.fromEntries(Object.entries(columns).filter(([, field]) => field)));
}

/** @param {string} json */
export function exportRequest(json) {
  const url = URL.createObjectURL(new Blob([json, "\n"], { type: "application/json" }));
  html("a", { href: url, download: "request.json" }).click();
  setTimeout(() => URL.revokeObjectURL(url), 10_000);
}
