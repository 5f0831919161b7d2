#!/usr/bin/env python3
"""Runs schemathesis against `retide serve`, from the PATH: check_api.py [EXAMPLES]."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Most requests name a table that exists, or they would never get past a 404.
CONFIG = """
[dictionaries.names]
values = ["clicks"]

[dictionaries.times]
values = ["2026-03-04T09:10:00Z", "2026-03-04", "9998-12-31", "1", "2"]

[parameters]
"path.name" = { dictionary = "names", probability = 0.7 }
"query.at" = { dictionary = "times", probability = 0.7 }
"query.as_of" = { dictionary = "times", probability = 0.7 }
"query.since" = { dictionary = "times", probability = 0.7 }
"""


def main(examples: str = "30") -> int:
    clicks = Path(__file__).resolve().parent.parent / "examples/data/clicks.csv"
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "schemathesis.toml").write_text(CONFIG)
        table = ["retide", "table", "--store", "retide.db"]
        job = "--time ts --key user --id id --op op --session 30m --agg count,sum:cents"
        for args in (["create", "clicks", *job.split()], ["ingest", "clicks", str(clicks)]):
            subprocess.run(table + args, cwd=folder, check=True)
        serve = ["retide", "serve", "--store", "retide.db", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(serve, cwd=folder, stderr=subprocess.PIPE) as server:
            try:
                assert server.stderr
                spec = json.loads(server.stderr.readline())["url"] + "/openapi.json"
                run = ["schemathesis", "run", spec, "--checks", CHECKS, "--max-examples", examples, "--seed", "7"]
                run += ["--phases", "examples,coverage,fuzzing", "--warnings", "off"]
                # Dropping comes last, so that the rest has a table.
                choices = ("--exclude-operation-id", "--include-operation-id")
                return max(subprocess.run([*run, choice, "drop_table"], cwd=folder).returncode for choice in choices)
            finally:
                server.terminate()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
