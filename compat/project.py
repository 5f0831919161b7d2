"""Where today's code and its builds are, and how to run a tool on them."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")


class CannotCheck(Exception):
    """A check could not run, so it says nothing about compatibility."""


def output_of(*command: str | Path, cwd: Path = ROOT, env: Mapping[str, str] | None = None) -> str:
    """Runs a tool that must succeed, with `env` added to the environment, and returns its standard output."""
    ran = subprocess.run(command, cwd=cwd, env={**os.environ, **(env or {})}, capture_output=True, encoding="utf-8")
    if ran.returncode != 0:
        raise CannotCheck(f"{' '.join(map(str, command))} exited with {ran.returncode}:\n{ran.stdout}{ran.stderr}")
    return ran.stdout


def install_npm_package(folder: Path) -> None:
    """Installs the package that scripts/build-web packed, so that it is seen as a user sees it."""
    packages = list((TARGET / "web").glob("retide-*.tgz"))
    if len(packages) != 1:
        raise CannotCheck(f"expected one npm package in {TARGET / 'web'}; run scripts/build-web")
    (folder / "package.json").write_text("{}")
    output_of("npm", "install", "--offline", "--no-audit", "--no-update-notifier", packages[0], cwd=folder)
