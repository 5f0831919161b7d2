"""Finds the built libraries of today's public crates, and of their dependencies.

A second cargo project would resolve other features, and so would compile most dependencies again. Instead, cargo is
asked to run the workspace's doctests with a stand-in for rustdoc. The arguments that it passes name exactly the
libraries that the tests were built with, and rustc and rustdoc can then be run on those directly.
"""

import functools
import itertools
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from compat.project import ROOT, CannotCheck, output_of

# Each crate comes after those that it depends on.
PUBLIC = ["retide-core", "retide-formats", "retide-pipeline", "retide-store", "retide-table", "retide-server"]


@dataclass(frozen=True)
class Crate:
    package: str
    arguments: list[str]
    variables: dict[str, str]

    @property
    def name(self) -> str:
        return self.package.replace("-", "_")

    def values_of(self, flag: str) -> list[str]:
        return [value for name, value in itertools.pairwise(self.arguments) if name == flag]


@functools.cache
def public_crates() -> list[Crate]:
    crates = []
    with tempfile.TemporaryDirectory() as folder:
        stand_in = {"RUSTDOC": str(ROOT / "compat/rustdoc_recorder.py"), "RUSTDOC_CALLS": folder}
        output_of("cargo", "test", "--locked", "--workspace", "--doc", env=stand_in)
        for package in PUBLIC:
            call = Path(folder) / f"{package}.json"
            if not call.exists():
                raise CannotCheck(f"{package} is public, but is not in the workspace or has its doctests turned off")
            crates.append(Crate(package, **json.loads(call.read_text())))
    return crates


def link_arguments(crates: list[Crate]) -> list[str]:
    """The arguments with which rustc or rustdoc can use these crates, and whatever their own tests can use."""
    libraries: dict[str, str] = {}
    folders: set[str] = set()
    for crate in crates:
        folders.update(crate.values_of("-L"))
        for library in crate.values_of("--extern"):
            libraries.setdefault(library.partition("=")[0], library)
    return [f"-L{folder}" for folder in sorted(folders)] + [f"--extern={library}" for library in libraries.values()]
