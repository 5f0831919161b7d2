// The engine, in wasm. `scripts/build-web` puts this in the place of `page/backend.js`.
import { call } from "./bridge.js";

export const isServed = false;

export const request = () => Promise.reject(new Error("This page has no server."));

/** @param {string} json */
export const replay = async (json) => call({ call: "replay" }, json);

/** @param {string} steps */
export const check = async (steps) => call({ call: "check" }, steps);

/** @param {Blob} file @param {Record<string, string>} columns */
export const readFile = async (file, columns) =>
  call({ call: "import", columns }, new Uint8Array(await file.arrayBuffer()));
