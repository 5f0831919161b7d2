"""Writes the types in rustdoc's JSON as text that changes only when their meaning does.

So a type goes by its public path, aliases and `Self` are expanded, and parameters lose their names.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from compat.project import CannotCheck
from compat.surfaces.rust_paths import Json, PublicPaths, identity_of

PRIVATE = "(private)"
"""Stands for a type or trait that users cannot name, and that may therefore be renamed."""

STANDARD_CRATES = ("std", "core", "alloc")
# The standard library has several items with each of these names.
AMBIGUOUS_NAMES = ("Error", "Result", "Write", "Iter", "IntoIter")


@dataclass(frozen=True)
class TypeWriter:
    public: PublicPaths
    document: Json
    bindings: dict[str, str] = field(default_factory=dict)
    """What `Self`, or each parameter of the alias that is being expanded, stands for."""

    def type(self, json: Json) -> str:
        [(kind, body)] = json.items()
        match kind:
            case "primitive":
                return str(body)
            case "generic":
                return self.bindings.get(body, str(body))
            case "resolved_path":
                return self.path(body)
            case "borrowed_ref":
                lifetime = f"{body['lifetime']} " if body["lifetime"] not in (None, "'_") else ""
                return f"&{lifetime}{'mut ' if body['is_mutable'] else ''}{self.type(body['type'])}"
            case "raw_pointer":
                return f"*{'mut' if body['is_mutable'] else 'const'} {self.type(body['type'])}"
            case "tuple":
                return f"({', '.join(map(self.type, body))}{',' if len(body) == 1 else ''})"
            case "slice":
                return f"[{self.type(body)}]"
            case "array":
                return f"[{self.type(body['type'])}; {body['len']}]"
            case "impl_trait":
                return f"impl {self.bounds(body)}"
            case "dyn_trait":
                traits = sorted(self.path(bound["trait"]) for bound in body["traits"])
                lifetimes = [body["lifetime"]] if body["lifetime"] else []
                return f"dyn {' + '.join(traits + lifetimes)}"
            case "function_pointer":
                return f"fn{self.signature(body['sig'])}"
            case "qualified_path":
                return f"{self.type(body['self_type'])}::{body['name']}"
        raise CannotCheck(f"teach {__name__} to write a type of the kind {kind}")

    def path(self, json: Json) -> str:
        identity = identity_of(self.document, json["id"])
        if identity is None:
            return PRIVATE
        kind, crate, *inner = identity
        if kind == "type_alias" and identity in self.public.items:
            alias = self.public.items[identity]
            return self._expanded(alias.document, alias.body, json["args"])

        if identity in self.public.paths:
            name = self.public.paths[identity][0]
        elif crate.startswith("retide"):
            return PRIVATE
        elif crate not in STANDARD_CRATES:
            name = f"{crate}::{inner[-1]}"
        elif inner[-1] in AMBIGUOUS_NAMES and inner[0] != "result":
            name = f"{inner[0]}::{inner[-1]}"
        else:
            name = inner[-1]
        return name + self._arguments(json["args"])

    def _expanded(self, document: Json, alias: Json, arguments: Json | None) -> str:
        given = [each["type"] for each in arguments["angle_bracketed"]["args"] if "type" in each] if arguments else []
        parameters = [each for each in alias["generics"]["params"] if "type" in each["kind"]]
        writer = replace(self, document=document, bindings={})
        for position, parameter in enumerate(parameters):
            if position < len(given):
                writer.bindings[parameter["name"]] = self.type(given[position])
            else:
                writer.bindings[parameter["name"]] = writer.type(parameter["kind"]["type"]["default"])
        return writer.type(alias["type"])

    def _arguments(self, json: Json | None) -> str:
        if json is None:
            return ""
        if "parenthesized" in json:
            call = json["parenthesized"]
            return f"({', '.join(map(self.type, call['inputs']))}){self._result(call['output'])}"
        parts = []
        for argument in json["angle_bracketed"]["args"]:
            if "type" in argument:
                parts.append(self.type(argument["type"]))
            elif "const" in argument:
                parts.append(argument["const"]["expr"])
            elif argument["lifetime"] != "'_":
                parts.append(argument["lifetime"])
        for constraint in json["angle_bracketed"]["constraints"]:
            binding = constraint["binding"]
            if "equality" in binding:
                parts.append(f"{constraint['name']} = {self.type(binding['equality']['type'])}")
            else:
                parts.append(f"{constraint['name']}: {self.bounds(binding['constraint'])}")
        return f"<{', '.join(parts)}>" if parts else ""

    def _result(self, json: Json | None) -> str:
        return f" -> {self.type(json)}" if json else ""

    def signature(self, json: Json) -> str:
        return f"({', '.join(self.type(type) for _, type in json['inputs'])}){self._result(json['output'])}"

    def bounds(self, json: list[Json]) -> str:
        parts = []
        for bound in json:
            if "trait_bound" in bound:
                relaxed = "?" if bound["trait_bound"]["modifier"] == "maybe" else ""
                parts.append(relaxed + self.path(bound["trait_bound"]["trait"]))
            elif "outlives" in bound:
                parts.append(bound["outlives"])
            else:
                captured = [name for capture in bound["use"] for name in capture.values()]
                parts.append(f"use<{', '.join(captured)}>")
        return " + ".join(sorted(parts))

    def parameters(self, generics: Json) -> str:
        names = []
        for parameter in generics["params"]:
            details: Any = parameter["kind"].get("type", {})
            # rustdoc invents a parameter for each `impl Trait` argument, which the signature shows already.
            if not details.get("is_synthetic"):
                default = f" = {self.type(details['default'])}" if details.get("default") else ""
                names.append(parameter["name"] + default)
        return f"<{', '.join(names)}>" if names else ""

    def where_clause(self, generics: Json) -> str:
        """All the bounds, in one order, whether they were written beside a parameter or after `where`."""
        bounded = []
        for parameter in generics["params"]:
            details = parameter["kind"].get("type")
            if details and not details["is_synthetic"]:
                bounded.append((parameter["name"], details["bounds"]))
        for predicate in generics["where_predicates"]:
            if details := predicate.get("bound_predicate"):
                bounded.append((self.type(details["type"]), details["bounds"]))
        clauses = sorted({f"{name}: {self.bounds([bound])}" for name, bounds in bounded for bound in bounds})
        return f" where {', '.join(clauses)}" if clauses else ""
