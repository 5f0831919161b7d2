"""Runs the `pycon` blocks of a release's pages with today's Python package."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compat.project import CannotCheck
from compat.releases import Release


def failures(release: Release) -> Iterator[str]:
    pages = [page for page in release.pages() if "```pycon" in page.read_text(encoding="utf-8")]
    if not pages:
        raise CannotCheck(f"found no Python in the docs of {release.commit}")
    for page in pages:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copytree(release.tree / "examples", Path(folder) / "examples")
            # An exception's message may be reworded, so only its type is compared.
            doctest = [sys.executable, "-m", "doctest", "-o", "IGNORE_EXCEPTION_DETAIL", str(page)]
            ran = subprocess.run(doctest, cwd=folder, capture_output=True, encoding="utf-8")
        if ran.returncode != 0:
            yield f"{release.name_of(page)}:\n{ran.stdout or ran.stderr}"
