"""The Rust surface: the public crates' items, and their cargo features."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from compat.crates import PUBLIC, Crate, link_arguments, public_crates
from compat.facts import subject_of
from compat.project import CannotCheck, output_of
from compat.surfaces import rust_items
from compat.surfaces.rust_paths import Json, PublicPaths

# Rust 1.95 writes this version. rustdoc's JSON is not stable, so only the recorded text is kept between releases.
FORMAT_VERSION = 57

Features = Mapping[str, list[str]]
"""What each feature of a package turns on, as its manifest says."""


def document_of(source: str | Path, arguments: list[str], variables: Mapping[str, str]) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        as_json = ["-Zunstable-options", "--output-format=json", "--cap-lints=allow", f"--out-dir={folder}"]
        output_of("rustdoc", source, *arguments, *as_json, env={**variables, "RUSTC_BOOTSTRAP": "1"})
        [file] = Path(folder).glob("*.json")
        document: Json = json.loads(file.read_text(encoding="utf-8"))
    if document["format_version"] != FORMAT_VERSION:
        raise CannotCheck(
            f"rustdoc wrote JSON of version {document['format_version']}, but {__name__} reads {FORMAT_VERSION}. "
            "Use Rust 1.95, or adapt the lister and raise its FORMAT_VERSION."
        )
    return document


def document_with(crate: Crate, features: Set[str]) -> Json:
    [source] = crate.values_of("--test")
    arguments = [f"--crate-name={crate.name}", "--crate-type=lib"]
    arguments += [argument for argument in crate.arguments if argument.startswith("--edition=")]
    arguments += [f'--cfg=feature="{feature}"' for feature in features]
    # Doctests link to the crate itself, but the crate's own source must not.
    arguments += [link for link in link_arguments([crate]) if not link.startswith(f"--extern={crate.name}=")]
    return document_of(source, arguments, crate.variables)


def turned_on_by(feature: str, features: Features) -> set[str]:
    """A feature, with every feature of the same package that it implies."""
    if feature not in features:
        return set()
    return {feature}.union(*(turned_on_by(implied, features) for implied in features[feature]))


def feature_facts(package: str, features: Features) -> Iterator[str]:
    yield f"{package}: crate"
    for feature in features.keys() - {"default"}:
        yield f"{package}: feature {feature}"
    for feature in features:
        for implied in turned_on_by(feature, features) - {feature}:
            yield f"{package}: feature {feature} turns on {implied}"


def facts(recorded: Set[str]) -> Iterator[str]:
    metadata = json.loads(output_of("cargo", "metadata", "--locked", "--no-deps", "--format-version=1"))
    features: dict[str, Features] = {package["name"]: package["features"] for package in metadata["packages"]}
    crates = public_crates()
    for package in PUBLIC:
        yield from feature_facts(package, features[package])

    released_paths = {subject_of(fact) for fact in recorded}
    complete = {crate.name: document_with(crate, features[crate.package].keys()) for crate in crates}
    with_all_features = set(rust_items.facts(PublicPaths(complete, released_paths)))
    yield from with_all_features

    # Moving an item behind a feature removes it for whoever does not turn that feature on.
    for crate in crates:
        own = features[crate.package]
        smaller_builds = {"a feature": set(), "a feature that is not a default": turned_on_by("default", own)}
        for missing, enabled in smaller_builds.items():
            if enabled != own.keys():
                documents = complete | {crate.name: document_with(crate, enabled)}
                for fact in with_all_features - set(rust_items.facts(PublicPaths(documents, released_paths))):
                    subject, _, claim = fact.partition(": ")
                    if subject.startswith(crate.name):
                        yield f"{subject}: requires {missing}" + (f" for {claim}" if claim.startswith("impl ") else "")
