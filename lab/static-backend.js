// The engine, in WebAssembly. `scripts/build-web` puts this in the place of `page/backend.js`.
import { callForText } from "./bridge.js";
import { parseExactly } from "./common/exact.js";

export const isServed = false;

/** @param {string} name @param {Blob} body @returns {Promise<any>} */
export const compute = async (name, body) =>
  parseExactly(callForText({ call: name }, new Uint8Array(await body.arrayBuffer())));
