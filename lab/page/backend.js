// The engine, on the server that served this page. The static site has `static-backend.js` in its place.
import { ask } from "./dom.js";

export const isServed = true;

/** @type {Promise<void> | undefined} */
let login;

/** @param {string} path @param {BodyInit} [body] @returns {Promise<any>} */
export async function request(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body === undefined ? "GET" : "POST",
    body,
    headers: token ? { authorization: `Bearer ${token}` } : {},
  });
  if (response.status === 401) {
    login ??= ask("login")
      .then((fields) => {
        if (!fields) throw new Error("This server needs its token.");
        sessionStorage.setItem("token", fields.token.replace(/[^!-~]/g, ""));
      })
      .finally(() => (login = undefined));
    return login.then(() => request(path, body));
  }
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

/** @param {string} json */
export const replay = (json) => request("v1/replay", json);

/** @param {string} steps */
export const check = (steps) => request("lab/check", steps);

/** @param {Blob} file @param {Record<string, string>} columns */
export const readFile = (file, columns) => request(`lab/import?${new URLSearchParams(columns)}`, file);
