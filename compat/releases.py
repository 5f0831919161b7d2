"""The list of releases, with each one's files from git history and its recorded surfaces."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from compat.project import ROOT, CannotCheck, output_of


@dataclass(frozen=True)
class Release:
    commit: str
    tree: Path
    """A temporary copy of the release's files."""

    def pages(self) -> list[Path]:
        return [self.tree / "README.md", *sorted(self.tree.glob("docs/**/*.md")), self.tree / "examples/README.md"]

    def name_of(self, file: Path) -> str:
        return file.relative_to(self.tree).as_posix()

    def record_of(self, surface: str) -> Path:
        return ROOT / "compat/recorded" / self.commit / f"{surface}.txt"

    def recorded(self, surface: str) -> set[str]:
        record = self.record_of(surface)
        facts = set(record.read_text(encoding="utf-8").splitlines()) if record.exists() else set()
        if not facts:
            raise CannotCheck(f"{record} is missing or empty; run compat/check --record {self.commit}")
        return facts


def commits() -> list[str]:
    lines = (ROOT / "compat/releases.txt").read_text().splitlines()
    return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


@contextlib.contextmanager
def unpacked(commit: str) -> Iterator[Release]:
    try:
        output_of("git", "cat-file", "-e", f"{commit}^{{commit}}")
    except CannotCheck as cause:
        raise CannotCheck(
            f"release {commit} is not in this clone. Its programs are read from git history, "
            "so use a full clone, or run git fetch --unshallow."
        ) from cause
    with tempfile.TemporaryDirectory() as folder:
        output_of("git", "archive", "--output", f"{folder}/release.tar", commit)
        output_of("tar", "-xf", "release.tar", cwd=Path(folder))
        yield Release(commit, Path(folder))
