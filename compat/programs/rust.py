"""Compiles and runs a release's Rust examples, the Rust blocks of its pages, and its crates' doctests."""

import re
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compat.crates import PUBLIC, link_arguments, public_crates
from compat.project import CannotCheck
from compat.releases import Release

DOC_COMMENT = re.compile(r"\s*//[/!] ?(.*)")
FENCED = re.compile(r"^```([^\n]*)\n.*?^```$", re.MULTILINE | re.DOTALL)
RUST_TAGS = {"", "rust", "no_run", "should_panic"}


def manifest_in(folder: Path) -> dict[str, Any]:
    return tomllib.loads((folder / "Cargo.toml").read_text())


def compiler_arguments(release: Release) -> list[str]:
    # A later release may deprecate what this one used, and a warning breaks nobody.
    edition = manifest_in(release.tree)["workspace"]["package"]["edition"]
    return [f"--edition={edition}", "--cap-lints=allow", *link_arguments(public_crates())]


def run(command: list[str], folder: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8")


def example_failures(release: Release) -> Iterator[str]:
    examples = release.tree / "examples"
    with tempfile.TemporaryDirectory() as folder:
        for example in manifest_in(examples)["example"]:
            program = f"{folder}/{example['name']}"
            ran = run(["rustc", example["path"], "-o", program, *compiler_arguments(release)], examples)
            if ran.returncode == 0:
                ran = run([program], examples)
            if ran.returncode != 0:
                yield f"examples/{example['path']}:\n{ran.stdout}"


def rust_blocks(file: Path) -> Iterator[tuple[int, str]]:
    """The line and the fenced text of each Rust program in a Markdown page, or in a source file's doc comments."""
    text = file.read_text(encoding="utf-8")
    if file.suffix == ".rs":
        comments = [DOC_COMMENT.fullmatch(line) for line in text.splitlines()]
        text = "\n".join(comment[1] if comment else "" for comment in comments)
    for block in FENCED.finditer(text):
        tags = set(block[1].split(","))
        is_rust = tags <= RUST_TAGS and (file.suffix == ".rs" or "rust" in tags)
        # The `internal` modules are no part of the promise.
        if is_rust and "::internal" not in block[0]:
            yield text.count("\n", 0, block.start()) + 1, block[0]


def doc_failures(release: Release) -> Iterator[str]:
    files = release.pages()
    for manifest in sorted(release.tree.glob("crates/*/Cargo.toml")):
        if manifest_in(manifest.parent)["package"]["name"] in PUBLIC:
            files += sorted(manifest.parent.glob("src/**/*.rs"))

    # In one crate, rustdoc links all the blocks as one program. Each module's name says where its block came from.
    modules = []
    for file in files:
        for line, block in rust_blocks(file):
            name = re.sub(r"\W", "_", release.name_of(file))
            comment = "".join(f"/// {text}\n" for text in block.splitlines())
            modules.append(f"{comment}mod {name}_line_{line} {{}}\n")
    if not modules:
        raise CannotCheck(f"found no Rust in the docs of {release.commit}")

    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "released.rs").write_text("".join(modules), encoding="utf-8")
        ran = run(["rustdoc", "--test", "released.rs", *compiler_arguments(release)], folder)
    passed = sum(int(count) for count in re.findall(r"^test result: ok\. (\d+) passed", ran.stdout, re.MULTILINE))
    if ran.returncode != 0 or passed != len(modules):
        yield f"not all of the {len(modules)} blocks passed:\n{ran.stdout}"
