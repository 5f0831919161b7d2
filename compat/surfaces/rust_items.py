"""The facts about each public item and `impl` block in rustdoc's JSON."""

from collections.abc import Iterator
from dataclasses import replace

from compat.surfaces.rust_paths import Item, PublicPaths
from compat.surfaces.rust_types import PRIVATE, TypeWriter

# rustdoc lists these traits, but stable Rust cannot name them.
UNSTABLE_TRAITS = ("Freeze", "UnsafeUnpin", "StructuralPartialEq", "TrivialClone")


def facts(public: PublicPaths) -> Iterator[str]:
    for identity, (path, *other_paths) in public.paths.items():
        for other in other_paths:
            yield f"{other}: is {path}"
        if item := public.items.get(identity):
            yield from item_facts(path, item, TypeWriter(public, item.document))
        else:
            yield f"{path}: re-export of a {identity[0]} from {identity[1]}"

    for document in public.documents.values():
        for json in document["index"].values():
            if "impl" in json["inner"] and json["crate_id"] == 0:
                yield from impl_facts(Item(document, json), TypeWriter(public, document))


def item_facts(path: str, item: Item, writer: TypeWriter) -> Iterator[str]:
    body = item.body
    match item.kind:
        case "function":
            yield from function_facts(path, item, writer)
        case "struct":
            yield f"{path}: struct{writer.parameters(body['generics'])}{writer.where_clause(body['generics'])}"
            yield from field_facts(path, item, writer)
        case "enum":
            yield from enum_facts(path, item, writer)
        case "trait":
            yield from trait_facts(path, item, writer)
        case "type_alias":
            yield f"{path}: type{writer.parameters(body['generics'])} = {writer.type(body['type'])}"
        case "assoc_type":
            yield f"{path}: type with bounds [{writer.bounds(body['bounds'])}]"
        case "constant" | "assoc_const":
            yield f"{path}: const {writer.type(body['type'])}"
        case "static":
            yield f"{path}: static {writer.type(body['type'])}"
        case _:
            yield f"{path}: {item.kind}"


def function_facts(path: str, function: Item, writer: TypeWriter) -> Iterator[str]:
    header = function.body["header"]
    generics = function.body["generics"]
    signature = function.body["sig"]
    qualifiers = "".join(f"{word} " for word in ("async", "unsafe") if header[f"is_{word}"])
    kind = "method" if signature["inputs"] and signature["inputs"][0][0] == "self" else "fn"
    text = writer.parameters(generics) + writer.signature(signature) + writer.where_clause(generics)
    yield f"{path}: {qualifiers}{kind}{text}"
    # This is a fact of its own, so that a function can become const.
    if header["is_const"]:
        yield f"{path}: const"


def field_facts(path: str, owner: Item, writer: TypeWriter) -> Iterator[str]:
    """The fields of a struct or a variant. If users can write it as a literal, they must give every field."""
    match owner.body["kind"]:
        case {"tuple": ids}:
            style = "tuple"
            has_private_fields = None in ids
        case {"plain": named} | {"struct": named}:
            style = "braced"
            ids = named["fields"]
            has_private_fields = named["has_stripped_fields"]
        case _:
            style = "unit"
            ids = []
            has_private_fields = False

    is_exhaustive = not has_private_fields and "non_exhaustive" not in owner.json["attrs"]
    if is_exhaustive:
        yield f"{path}: has a {style} literal"
    for field in owner.children(ids):
        yield f"{path}.{field.name}: field {writer.type(field.body)}"
        if is_exhaustive:
            yield f"{path}: requires the field {field.name}"


def enum_facts(path: str, enum: Item, writer: TypeWriter) -> Iterator[str]:
    generics = enum.body["generics"]
    yield f"{path}: enum{writer.parameters(generics)}{writer.where_clause(generics)}"
    is_exhaustive = not enum.body["has_stripped_variants"] and "non_exhaustive" not in enum.json["attrs"]
    if is_exhaustive:
        yield f"{path}: exhaustive"
    for variant in enum.children(enum.body["variants"]):
        yield f"{path}::{variant.name}: variant"
        yield from field_facts(f"{path}::{variant.name}", variant, writer)
        if is_exhaustive:
            yield f"{path}: requires a match arm for {variant.name}"


def trait_facts(path: str, trait: Item, writer: TypeWriter) -> Iterator[str]:
    body = trait.body
    supertraits = f": {writer.bounds(body['bounds'])}" if body["bounds"] else ""
    text = writer.parameters(body["generics"]) + supertraits + writer.where_clause(body["generics"])
    yield f"{path}: {'unsafe ' if body['is_unsafe'] else ''}trait{text}"
    if body["is_dyn_compatible"]:
        yield f"{path}: dyn compatible"
    for member in trait.children(body["items"]):
        yield from item_facts(f"{path}::{member.name}", member, writer)
        default = {"function": "has_body", "assoc_type": "type", "assoc_const": "value"}[member.kind]
        if not member.body[default]:
            yield f"{path}: requires an implementation of {member.name}"


def impl_facts(block: Item, writer: TypeWriter) -> Iterator[str]:
    body = block.body
    # A blanket impl, such as that of `Into`, follows from the impls that are listed.
    if body["blanket_impl"] or body["is_negative"]:
        return
    target = writer.type(body["for"])
    trait = writer.path(body["trait"]) if body["trait"] else None
    if PRIVATE in f"{target} {trait}" or trait in UNSTABLE_TRAITS:
        return

    writer = replace(writer, bindings={"Self": target})
    where_clause = writer.where_clause(body["generics"])
    members = block.children(body["items"])
    if trait is None:
        for member in members:
            yield from item_facts(f"{target}::{member.name}", member, writer)
            if where_clause:
                yield f"{target}::{member.name}: requires the bounds{where_clause}"
    elif "retide" in f"{target} {trait}":
        yield f"{target}: impl {trait}{where_clause}"
        for member in members:
            if member.kind == "assoc_type":
                yield f"{target}: impl {trait} with {member.name} = {writer.type(member.body['type'])}"
