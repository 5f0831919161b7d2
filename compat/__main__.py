"""Checks today's build against every release, or records a release's surfaces. Run it through compat/check."""

import argparse
import sys
import textwrap
import time
from collections.abc import Callable, Iterable

from compat import facts, releases
from compat.programs import console, javascript, pycon
from compat.programs import rust as rust_programs
from compat.project import CannotCheck, output_of
from compat.releases import Release
from compat.surfaces import flags, npm, python, routes, rust

# Each lister is given the release and the facts that were recorded for it, and lists today's facts.
SURFACES: dict[str, Callable[[Release, set[str]], Iterable[str]]] = {
    "rust": lambda _, recorded: rust.facts(recorded),
    "python": lambda *_: python.facts(),
    "npm": lambda *_: npm.facts(),
    "flags": lambda *_: flags.facts(),
    "routes": lambda *_: routes.facts(),
    "exit-codes": lambda release, _: console.exit_codes(release),
}
PROGRAMS: dict[str, Callable[[Release], Iterable[str]]] = {
    "rust-examples": rust_programs.example_failures,
    "rust-docs": rust_programs.doc_failures,
    "console": console.failures,
    "pycon": pycon.failures,
    "javascript": javascript.failures,
}
PRODUCT = ["crates", "bindings", "lab", "Cargo.toml", "Cargo.lock"]


def failures(release: Release, part: str) -> Iterable[str]:
    if part in PROGRAMS:
        return PROGRAMS[part](release)
    recorded = release.recorded(part)
    return facts.breaks(recorded, set(SURFACES[part](release, recorded)))


def check(release: Release, parts: list[str]) -> bool:
    """Runs every part even after one fails, so that a single run names every break."""
    all_passed = True
    for part in parts:
        started = time.monotonic()
        found = list(failures(release, part))
        verdict = "BROKEN" if found else "ok"
        print(f"{release.commit} {part}: {verdict} ({time.monotonic() - started:.0f}s)", flush=True)
        for failure in found:
            print(textwrap.indent(failure, "    "), flush=True)
            all_passed = False
    return all_passed


def record(release: Release) -> None:
    # The surfaces are listed from this tree's build. Recording from later code would silently accept its breaks.
    changed = output_of("git", "diff", "--name-only", release.commit, "--", *PRODUCT)
    if changed:
        raise CannotCheck(f"record in a checkout of {release.commit}. These files differ from it:\n{changed}")
    for surface, lister in SURFACES.items():
        lines = facts.in_order(set(lister(release, set())))
        file = release.record_of(surface)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        print(f"{release.commit} {surface}: recorded {len(lines)} facts")


def main() -> int:
    all_parts = [*SURFACES, *PROGRAMS]
    parser = argparse.ArgumentParser(prog="compat/check", description="Checks today's code against every release.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(all_parts)}; the default is all")
    parser.add_argument("--record", choices=releases.commits(), help="write this release's surfaces instead")
    arguments = parser.parse_args()
    for part in arguments.parts:
        if part not in all_parts:
            parser.error(f"there is no part {part}; choose from {', '.join(all_parts)}")

    if arguments.record:
        with releases.unpacked(arguments.record) as release:
            record(release)
        return 0

    verdicts = []
    for commit in releases.commits():
        with releases.unpacked(commit) as release:
            verdicts.append(check(release, arguments.parts or all_parts))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CannotCheck as error:
        print(f"compat/check: {error}", file=sys.stderr)
        sys.exit(2)
