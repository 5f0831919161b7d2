// Prints what a declaration file exports, as JSON in which each type is a JSON Schema: node declarations.js FILE.d.ts
// TypeScript 7 has no stable API for programs, so this uses the TypeScript parser that comes with Prettier.
import { readFileSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { parsers } from "prettier/plugins/typescript";

// The type of what each of these holds or yields is its first argument.
const CONTAINERS = ["Array", "ReadonlyArray", "Promise", "AsyncGenerator", "AsyncIterable", "Generator", "Iterable"];

const modules = new Map();
/** The schema of every alias and interface, by a name that is unique among the files. */
const named = {};

const nameOf = (node) => node.name ?? String(node.value);
const sourceOf = (module, node) => module.text.slice(...node.range).replace(/\s+/g, " ");

/** Reads a file. A binding is either the declarations of a name, or the file and the name that it is imported from. */
function load(file) {
  if (modules.has(file)) return modules.get(file);
  const text = readFileSync(file, "utf8");
  const module = { id: modules.size, text, locals: new Map(), exports: new Map() };
  modules.set(file, module);

  for (const statement of parsers.typescript.parse(text, { filepath: file }).body) {
    const from = statement.source && resolve(dirname(file), statement.source.value.replace(/\.js$/, ".d.ts"));
    if (statement.type === "ExportAllDeclaration") {
      for (const name of load(from).exports.keys()) module.exports.set(name, { from, name });
    }
    for (const { imported, local, exported } of statement.specifiers ?? []) {
      if (imported) module.locals.set(local.name, { from, name: nameOf(imported) });
      if (exported) module.exports.set(nameOf(exported), { from, name: local.name });
    }
    const declaration = statement.declaration ?? statement;
    for (const node of declaration.declarations ?? [declaration]) {
      if (!node.id) continue;
      const name = node.id.name;
      // An overloaded function has several declarations.
      module.locals.set(name, { nodes: [...(module.locals.get(name)?.nodes ?? []), node] });
      if (statement.declaration) module.exports.set(name, { name });
    }
  }
  return module;
}

/** Follows a binding to its declarations. It gives undefined for a global, such as `Uint8Array`. */
function follow(module, binding) {
  if (!binding) return undefined;
  if (binding.nodes) return { module, nodes: binding.nodes };
  if (!binding.from) return follow(module, module.locals.get(binding.name));
  const other = load(binding.from);
  return follow(other, other.exports.get(binding.name));
}

function reference(module, node) {
  const name = sourceOf(module, node.typeName ?? node.expression);
  const parameters = (node.typeArguments?.params ?? []).map((parameter) => schema(module, parameter));
  if (CONTAINERS.includes(name)) return { type: name === "Array" ? "array" : name, items: parameters[0] };
  if (name === "Record") return { type: "object", additionalProperties: parameters[1] };

  const found = follow(module, module.locals.get(name));
  const declaration = found?.nodes[0];
  if (!declaration || declaration.type === "ClassDeclaration") return { type: sourceOf(module, node) };
  const key = `${found.module.id}-${declaration.id.name}`;
  if (!(key in named)) {
    // The name is taken first, so that a recursive type ends.
    named[key] = {};
    named[key] = schema(found.module, declaration.typeAnnotation ?? declaration);
  }
  return { $ref: key };
}

function object(module, members) {
  const properties = members.filter((member) => member.type === "TSPropertySignature");
  const others = members.filter((member) => member.type !== "TSPropertySignature");
  return {
    type: ["object", ...others.map((member) => sourceOf(module, member))].join(" with "),
    properties: Object.fromEntries(properties.map((each) => [nameOf(each.key), schema(module, each.typeAnnotation)])),
    required: properties.filter((each) => !each.optional).map((each) => nameOf(each.key)),
  };
}

/** A type that JSON Schema cannot describe becomes an opaque one, which is compared by its text. */
function schema(module, node) {
  switch (node?.type) {
    case undefined:
    case "TSAnyKeyword":
      return {};
    case "TSTypeAnnotation":
      return schema(module, node.typeAnnotation);
    case "TSUnionType":
      return { anyOf: node.types.map((type) => schema(module, type)) };
    case "TSIntersectionType":
      return { allOf: node.types.map((type) => schema(module, type)) };
    case "TSArrayType":
      return { type: "array", items: schema(module, node.elementType) };
    case "TSLiteralType":
      return node.literal.type === "Literal" ? { enum: [node.literal.value] } : { type: sourceOf(module, node) };
    case "TSTypeLiteral":
      return object(module, node.members);
    case "TSInterfaceDeclaration":
      return { allOf: [...node.extends.map((base) => reference(module, base)), object(module, node.body.body)] };
    case "TSTypeReference":
      return reference(module, node);
    default:
      return { type: sourceOf(module, node) };
  }
}

function signature(module, node) {
  const parameters = node.params.map((parameter) => ({
    schema: schema(module, parameter.typeAnnotation),
    required: !parameter.optional && parameter.type !== "RestElement",
  }));
  return { parameters, result: node.returnType ? schema(module, node.returnType) : null };
}

function* classEntries(module, name, node) {
  yield { name, kind: "class" };
  if (node.superClass) yield { name, kind: `subclass of ${sourceOf(module, node.superClass)}` };
  for (const member of node.body.body) {
    if (member.key.type === "PrivateIdentifier" || member.accessibility === "private") continue;
    const path = `${name}.${member.static ? "" : "prototype."}${nameOf(member.key)}`;
    if (member.kind === "constructor") yield { name, kind: "class", signatures: [signature(module, member.value)] };
    else if (member.kind === "method")
      yield { name: path, kind: "function", signatures: [signature(module, member.value)] };
    else if (member.kind === "set") yield { name: path, kind: "writable" };
    else {
      const value = schema(module, member.kind === "get" ? member.value.returnType : member.typeAnnotation);
      yield {
        name: path,
        kind: "property",
        value: member.optional ? { anyOf: [value, { type: "undefined" }] } : value,
      };
    }
  }
}

function variableEntry(module, name, node) {
  const type = node.id.typeAnnotation?.typeAnnotation;
  const calls = (type?.members ?? [type]).filter((each) =>
    ["TSFunctionType", "TSCallSignatureDeclaration"].includes(each?.type),
  );
  if (calls.length === 0) return { name, kind: "constant", value: schema(module, type) };
  return { name, kind: "function", signatures: calls.map((call) => signature(module, call)) };
}

function* entries(root) {
  for (const [name, binding] of root.exports) {
    const { module, nodes } = follow(root, binding);
    for (const node of nodes) {
      if (node.type === "ClassDeclaration") yield* classEntries(module, name, node);
      else if (node.type === "VariableDeclarator") yield variableEntry(module, name, node);
      else if (node.type === "TSDeclareFunction")
        yield { name, kind: "function", signatures: [signature(module, node)] };
      // A type's fields are listed wherever it is used, since only there is it an input or an output.
      else yield { name, kind: "type" };
    }
  }
}

console.log(JSON.stringify({ entries: [...entries(load(resolve(process.argv[2])))], named }));
