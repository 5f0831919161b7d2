// Writes the client for an OpenAPI document: node generate-client.js < openapi.json > client.js
import { readFileSync } from "node:fs";

const spec = JSON.parse(readFileSync(0, "utf8"));
const EVENTS = "text/event-stream";

/** @param {string} name */
const camel = (name) => name.toLowerCase().replace(/[-_](.)/g, (_, letter) => letter.toUpperCase());

/** @param {[string, string, boolean][]} members Each is a name, a type, and whether it is required. */
const object = (members) =>
  `{${members.map(([name, type, isRequired]) => `${name}${isRequired ? "" : "?"}: ${type}`).join(", ")}}`;

/** @param {any} schema @returns {string} */
function typeOf(schema) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.oneOf ?? schema.anyOf) return (schema.oneOf ?? schema.anyOf).map(typeOf).join(" | ");
  if (schema.enum) return schema.enum.map((/** @type {string} */ value) => JSON.stringify(value)).join(" | ");
  if (Array.isArray(schema.type))
    return schema.type.map((/** @type {string} */ type) => typeOf({ ...schema, type })).join(" | ");
  if (schema.type === "array") return `Array<${typeOf(schema.items)}>`;
  if (schema.properties)
    return object(
      Object.entries(schema.properties).map(([name, member]) => [
        name,
        typeOf(member),
        !!schema.required?.includes(name),
      ]),
    );
  return schema.type === "object" ? "Record<string, any>" : (schema.type?.replace("integer", "number") ?? "any");
}

/** Path parameters come first, then the body, then the rest as options.
 * @param {string} path @param {string} method @param {any} operation */
function methods(path, method, { operationId, summary, parameters = [], requestBody, responses }) {
  const within = (/** @type {string} */ place) =>
    /** @type {any[]} */ (parameters).filter((parameter) => parameter.in === place);
  const bodies = [
    ...new Set(Object.values(requestBody?.content ?? {}).map((/** @type {any} */ { schema }) => typeOf(schema))),
  ];
  const named = [...within("query"), ...within("header")];
  /** @type {[string, string, boolean][]} */
  const members = named.map(({ name, schema, required }) => [camel(name), typeOf(schema), required]);
  const options = object([...members, ["signal", "AbortSignal", false]]);
  const needsOptions = named.some(({ required }) => required);
  const args = [
    ...within("path").map(({ name }) => [name, "string"]),
    ...(requestBody ? [["body", bodies.join(" | ")]] : []),
  ];
  const picked = (/** @type {string} */ place) =>
    `{${within(place)
      .map(({ name }) => `"${name}": options.${camel(name)}`)
      .join(", ")}}`;
  const call = `{ method: "${method.toUpperCase()}", path: \`${path.replace(/\{(\w+)\}/g, "${part($1)}")}\`, query: ${picked("query")}, headers: ${picked("header")}, ${requestBody ? "body, " : ""}signal: options.signal }`;
  const write = (/** @type {string} */ name, /** @type {string} */ result, /** @type {string} */ action) => `
  /** ${summary}
${args.map(([name, type]) => `   * @param {${type}} ${name}\n`).join("")}   * @param {${options}} ${needsOptions ? "options" : "[options]"}
   * @returns {${result}} */
  ${name}(${[...args.map(([name]) => name), needsOptions ? "options" : "options = {}"].join(", ")}) {
    return this.#transport.${action};
  }
`;
  const { [EVENTS]: pushed, ...paged } = responses[200]?.content ?? {};
  const [answer] = /** @type {any[]} */ (Object.values(paged));
  const name = camel(operationId);
  if (pushed && !answer)
    return write(
      name,
      `AsyncGenerator<${typeOf(pushed.schema)} | {missed: true}>`,
      `follow(${call}, { missed: true })`,
    );
  const follower = pushed
    ? write(name.replace(/^[a-z]+/, "follow"), `AsyncGenerator<${typeOf(pushed.schema)}>`, `follow(${call})`)
    : "";
  return write(name, `Promise<${answer ? typeOf(answer.schema) : "void"}>`, `request(${call})`) + follower;
}

const operations = Object.entries(spec.paths).flatMap(([path, item]) =>
  Object.entries(item).map(([method, operation]) => methods(path, method, operation)),
);
console.log(`// Generated from the server's OpenAPI document.
import { Transport, part } from "./transport.js";

${Object.entries(spec.components.schemas)
  .map(([name, schema]) => `/** @typedef {${typeOf(schema)}} ${name} */`)
  .join("\n")}

/** The routes of \`retide serve\`. A refusal throws a \`RetideError\`. */
export class Client {
  #transport;

  /** With \`exactNumbers\`, each number in a row or a record comes as a string of all its digits.
   * @param {string} [url] @param {{token?: string, fetch?: typeof globalThis.fetch, exactNumbers?: boolean}} [options] */
  constructor(url = "http://127.0.0.1:7878", options = {}) {
    this.#transport = new Transport(url, options);
  }
${operations.join("")}}`);
