// The engine, on the server that served this page. The static site has `static-backend.js` in its place.
import { request } from "./common/api.js";

export const isServed = true;

/** @param {Computation} name @param {Blob} body @returns {Promise<any>} */
export const compute = (name, body) => request(name === "replay" ? "v1/replay" : `lab/${name}`, { body });
