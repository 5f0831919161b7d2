"""The npm package's surface: what it exports at run time, and the types that it declares."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compat.project import ROOT, install_npm_package, output_of
from compat.surfaces.shapes import Shapes

LOADERS = {"import": ("module", 'await import("retide")'), "require": ("commonjs", 'require("retide")')}


def declared_facts(file: Path) -> Iterator[str]:
    declared = json.loads(output_of("node", ROOT / "compat/surfaces/declarations.js", file))
    shapes = Shapes(declared["named"])
    for entry in declared["entries"]:
        name = entry["name"]
        yield f"{name}: {entry['kind']}"
        if "value" in entry:
            yield from shapes.output_facts(name, entry["value"])
        for signature in entry.get("signatures", []):
            for position, parameter in enumerate(signature["parameters"], 1):
                yield from shapes.input_facts(f"{name} argument{position}", parameter["schema"])
                if parameter["required"]:
                    yield f"{name}: requires argument{position}"
            # A function that gave nothing may come to give something.
            if signature["result"] not in (None, {"type": "void"}):
                yield from shapes.output_facts(f"{name} result", signature["result"])


def facts() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        install_npm_package(folder)
        package = folder / "node_modules/retide"
        manifest = json.loads((package / "package.json").read_text(encoding="utf-8"))
        yield "the package: installs as retide"
        yield f"the package: requires Node {manifest['engines']['node']}"

        declared = []
        for way, (input_type, load) in LOADERS.items():
            program = f"console.log(Object.keys({load}).join(' '))"
            for export in output_of("node", f"--input-type={input_type}", "--eval", program, cwd=folder).split():
                yield f"{export}: loads by {way}"
            declared.append(set(declared_facts(package / manifest["exports"]["."][way]["types"])))

        # Both builds come from one source, so their types are listed once.
        by_import, by_require = declared
        yield from by_import
        if by_import == by_require:
            yield "the package: declares the same types for import and require"
