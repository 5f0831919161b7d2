// JSON without rounding. The npm package has a copy of this file.

/** The members of an answer that hold a user's data, and not retide's own counts. */
const DATA = new Set(["rows", "row", "before", "after", "adjustments", "record", "fields"]);
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/** Replaces numbers in `value` with their digits from `digits`, which has the same shape.
 * @param {any} value @param {any} digits @param {boolean} isData @returns {any} */
function restore(value, digits, isData) {
  if (typeof value === "number") return isData || Math.abs(value) > Number.MAX_SAFE_INTEGER ? digits : value;
  if (typeof value === "object" && value !== null) {
    for (const [name, member] of Object.entries(value)) {
      value[name] = restore(member, digits[name], isData || (DATA.has(name) && typeof member === "object"));
    }
  }
  return value;
}

/** Parses an answer. Every number within a row, a record or an event's fields becomes a string of the digits that were
 * sent. So does any other number that is beyond 2^53.
 * @param {string} json @returns {any} */
export function parseExactly(json) {
  const value = JSON.parse(json);
  const quoted = json.replace(STRING_OR_NUMBER, (token) => (token.startsWith('"') ? token : `"${token}"`));
  return restore(value, JSON.parse(quoted), false);
}
