// Builds elements. Text is only ever set as text, so markup in a key stays harmless.

/** @typedef {Record<string, string | number | boolean | ((event: any) => void)>} Properties */
/** @typedef {Node | string | false} Child */

/** @template {Element} E @param {E} element @param {Properties} properties @param {Child[]} children */
function fill(element, properties, children) {
  for (const [name, value] of Object.entries(properties)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, String(value));
  }
  element.append(...children.filter((child) => child !== false));
  return element;
}

/** @param {string} tag @param {Properties} properties @param {Child[]} children */
export const html = (tag, properties, ...children) => fill(document.createElement(tag), properties, children);

/** @param {string} tag @param {Properties} properties @param {Child[]} children */
export const svg = (tag, properties, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), properties, children);

/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);

/** Replaces an element's children, and keeps the focus on whatever has the same `data-name`.
 * @param {string} id @param {Child[]} children */
export function show(id, ...children) {
  const parent = /** @type {HTMLElement} */ (byId(id));
  const name = parent.contains(document.activeElement) && document.activeElement?.getAttribute("data-name");
  parent.replaceChildren(...children.filter((child) => child !== false));
  if (name)
    /** @type {HTMLElement} */ (parent.querySelector(`[data-name="${CSS.escape(name)}"]`) ?? byId("position")).focus({
      preventScroll: true,
    });
}

/** @param {string} name */
export const badge = (name) => html("span", { class: `badge ${name}` }, name);

/** @param {string} text */
export const empty = (text) => html("p", { class: "empty" }, text);

/** @param {string[]} names @param {Child[][]} rows */
export function table(names, rows) {
  const head = html("tr", {}, ...names.map((name) => html("th", { scope: "col" }, name)));
  const body = rows.map((cells) => html("tr", {}, ...cells.map((cell) => html("td", {}, cell))));
  return html("table", {}, html("thead", {}, head), html("tbody", {}, ...body));
}

/** Shows a dialog, and gives its form's fields, or nothing if it was cancelled.
 * @param {string} id @returns {Promise<Record<string, string> | undefined>} */
export function ask(id) {
  const dialog = byId(id);
  dialog.returnValue = "";
  dialog.showModal();
  const fields = () =>
    Object.fromEntries([...new FormData(dialog.querySelector("form"))].map(([name, value]) => [name, String(value)]));
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => resolve(dialog.returnValue ? fields() : undefined), { once: true }),
  );
}

/** @param {unknown} [error] Nothing clears the last one. */
export function complain(error) {
  byId("problem").hidden = !error;
  byId("problem").textContent = error instanceof Error ? error.message : String(error ?? "");
}
