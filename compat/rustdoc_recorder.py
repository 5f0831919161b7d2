#!/usr/bin/env python3
"""Stands in for rustdoc, and saves the arguments that cargo gave it. `compat.crates` says why."""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    # A crate can read these variables at compile time, through `env!`.
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_CRATE_", "OUT_DIR"))
    }
    file = Path(os.environ["RUSTDOC_CALLS"]) / f"{os.environ['CARGO_PKG_NAME']}.json"
    file.write_text(json.dumps({"arguments": sys.argv[1:], "variables": variables}))
