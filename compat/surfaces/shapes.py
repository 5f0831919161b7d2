"""Turns a JSON Schema into facts, for the routes and for the npm package's types.

The direction decides what is compatible. An input may come to accept more, and to require less. An output may gain
fields, but may not lose one, make one optional, or become something that its reader did not have to handle.

References are followed, so that a schema can be renamed, split or merged without changing any fact.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

Schema = dict[str, Any]

LIMITS = ("format", "pattern", "minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}


def intersection(left: Schema, right: Schema) -> Schema:
    properties = left.get("properties", {}) | right.get("properties", {})
    required = left.get("required", []) + right.get("required", [])
    return left | right | {"properties": properties, "required": required}


@dataclass(frozen=True)
class Shapes:
    named: Mapping[str, Schema]
    """The schemas that a `$ref` can name, by the last part of the reference."""
    enclosing: tuple[Schema, ...] = ()
    """The schemas that are being listed already. A recursive one is listed only to its first repetition."""

    def variants(self, schema: Schema) -> list[Schema]:
        """The alternatives of a schema, each with at most one type and with no reference or union at its top."""
        if "$ref" in schema:
            return self.variants(self.named[schema["$ref"].rpartition("/")[2]])
        if members := schema.get("oneOf") or schema.get("anyOf"):
            return [variant for member in members for variant in self.variants(member)]
        if "allOf" in schema:
            combined: list[Schema] = [{}]
            for member in schema["allOf"]:
                combined = [intersection(left, right) for left in combined for right in self.variants(member)]
            return combined
        if isinstance(schema.get("type"), list):
            return [schema | {"type": name} for name in schema["type"]]
        return [schema]

    def parts(self, subject: str, variant: Schema) -> Iterator[tuple["Shapes", str, Schema]]:
        if variant in self.enclosing:
            return
        inner = replace(self, enclosing=(*self.enclosing, variant))
        for name, schema in variant.get("properties", {}).items():
            yield inner, f"{subject}.{name}", schema
        if "items" in variant and variant.get("type") != "null":
            yield inner, f"{subject}[]", variant["items"]
        # An empty schema says no more than `true` does.
        if isinstance(values := variant.get("additionalProperties"), dict) and values:
            yield inner, f"{subject}.*", values

    def input_facts(self, subject: str, schema: Schema) -> Iterator[str]:
        variants = self.variants(schema)
        for variant in variants:
            for accepted in map(json.dumps, variant["enum"]) if "enum" in variant else [variant.get("type", "any")]:
                yield f"{subject}: accepts {accepted}"
            if "default" in variant:
                yield f"{subject}: defaults to {json.dumps(variant['default'])}"
            for limit in variant.keys() & LIMITS:
                yield f"{subject}: requires {limit} {variant[limit]}"
            if variant.get("additionalProperties") is False:
                yield f"{subject}: requires that there be no other fields"
            for inner, name, part in self.parts(subject, variant):
                yield from inner.input_facts(name, part)

        required = [set(variant.get("required", [])) for variant in variants if variant.get("type") == "object"]
        for name in set.intersection(*required) if required else ():
            yield f"{subject}: requires the field {name}"
        # Among several kinds of object, a new kind is an addition, but a new required field of an old kind is not.
        if len(required) > 1:
            for names in required:
                yield f"{subject}: accepts an object with only [{', '.join(sorted(names))}]"

    def output_facts(self, subject: str, schema: Schema) -> Iterator[str]:
        yield f"{subject}: given"
        variants = self.variants(schema)
        for variant in variants:
            # A new value of an enumeration is an addition, as a new reason or error code is.
            for value in variant.get("enum", []):
                yield f"{subject}: has the value {json.dumps(value)}"
                yield f"{subject}: may be {JSON_TYPES[type(value)]}"
            if "enum" not in variant:
                yield f"{subject}: may be {variant.get('type', 'any')}"
            for inner, name, part in self.parts(subject, variant):
                yield from inner.output_facts(name, part)

        objects = [variant for variant in variants if variant.get("type") == "object" and variant not in self.enclosing]
        for name in {name for variant in objects for name in variant.get("properties", {})}:
            if any(name not in variant.get("required", []) for variant in objects):
                yield f"{subject}.{name}: may be absent"
