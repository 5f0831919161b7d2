// The part of the address after `#`, which holds all that a view needs to be shown again.
import { useEffect, useState } from "../vendor/hooks.js";

/** A query string. An empty value is left out, unless it is in a list, since a part of a key can be empty.
 * @param {Query} query */
export function queryOf(query) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(query)) {
    if (Array.isArray(value)) value.forEach((part) => parameters.append(name, part));
    else if (value !== undefined && value !== null && value !== "") parameters.append(name, String(value));
  }
  return parameters.size ? `?${parameters}` : "";
}

/** @param {string[]} path @param {Query} [query] */
export const link = (path, query = {}) => `#/${path.map(encodeURIComponent).join("/")}${queryOf(query)}`;

/** The address of the same view, with some parameters changed.
 * @param {Route} route @param {Query} changes */
export function linkWith({ path, query }, changes) {
  const kept = Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));
  return link(path, { ...kept, ...changes });
}

/** @param {string} address */
export const go = (address) => location.assign(address);

/** @returns {Route} */
function currentRoute() {
  const [path, ...query] = location.hash.slice(1).split("?");
  // Unlike decodeURIComponent, this takes a stray `%` as it is.
  const decode = (/** @type {string} */ part) => new URLSearchParams(`part=${part}`).get("part") ?? "";
  return { path: path.split("/").filter(Boolean).map(decode), query: new URLSearchParams(query.join("?")) };
}

export function useRoute() {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const update = () => setRoute(currentRoute());
    addEventListener("hashchange", update);
    // The address may have changed since the first drawing.
    update();
    return () => removeEventListener("hashchange", update);
  }, []);
  return route;
}
