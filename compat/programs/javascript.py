"""Runs and type-checks the `js` blocks of a release's pages, with today's npm package and today's server."""

import contextlib
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compat.project import ROOT, CannotCheck, install_npm_package
from compat.releases import Release

BLOCK = re.compile(r"^```js\n(.*?)^```", re.MULTILINE | re.DOTALL)
# A block shows what it prints in a comment after each call.
PRINTED = re.compile(r"console\.log.*// (.*)")
DOCUMENTED_URL = "http://127.0.0.1:7878"


@contextlib.contextmanager
def server_in(folder: Path) -> Iterator[str]:
    """Starts `retide serve` on a free port, and gives its URL."""
    serve = ["retide", "serve", "--store", "retide.db", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serve, cwd=folder, stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            assert server.stderr
            first_line = server.stderr.readline()
            if not first_line.startswith("{"):
                raise CannotCheck(f"retide serve did not start: {first_line}")
            yield json.loads(first_line)["url"]
        finally:
            server.terminate()


def block_failures(block: str, folder: Path) -> Iterator[str]:
    (folder / "example.mjs").write_text(block, encoding="utf-8")
    # A client that follows a table reconnects for ever if it gets no answer.
    ran = subprocess.run(["timeout", "60", "node", "example.mjs"], cwd=folder, capture_output=True, encoding="utf-8")
    expected = PRINTED.findall(block)
    if ran.returncode != 0 or ran.stdout.splitlines() != expected:
        yield f"it should print {expected}, but exited with {ran.returncode} after:\n{ran.stdout}{ran.stderr}"

    (folder / "example.mts").write_text(block, encoding="utf-8")
    tsc = [str(ROOT / "node_modules/.bin/tsc"), "--strict", "--noEmit", "--module", "nodenext", "example.mts"]
    checked = subprocess.run(tsc, cwd=folder, capture_output=True, encoding="utf-8")
    if checked.returncode != 0:
        yield f"its types do not check:\n{checked.stdout}{checked.stderr}"


def failures(release: Release) -> Iterator[str]:
    blocks = [(page, block) for page in release.pages() for block in BLOCK.finditer(page.read_text(encoding="utf-8"))]
    if not blocks:
        raise CannotCheck(f"found no JavaScript in the docs of {release.commit}")
    with tempfile.TemporaryDirectory() as name, server_in(Path(name)) as url:
        install_npm_package(Path(name))
        for page, block in blocks:
            line = block.string.count("\n", 0, block.start()) + 1
            for failure in block_failures(block[1].replace(DOCUMENTED_URL, url), Path(name)):
                yield f"{release.name_of(page)}:{line}: {failure}"
