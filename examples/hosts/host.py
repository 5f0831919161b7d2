#!/usr/bin/env python3
"""Drives `retide stream` from Python, and keeps a table of rows up to date from the deltas."""

import json
import subprocess


def put(event_id: str, at: int, value: int) -> dict[str, object]:
    return {"op": "put", "event": {"id": event_id, "key": "user-1", "at": at, "value": value}}


def main() -> None:
    sums: dict[tuple[int, int], int] = {}
    with subprocess.Popen(["retide", "stream"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as retide:
        assert retide.stdin and retide.stdout
        print(json.dumps({"config": {"window": {"kind": "session", "gap": 10}}}), file=retide.stdin)
        for name, changes in [
            ("two visits", [put("a", 0, 20), put("b", 16, 35)]),
            ("late click", [put("c", 8, 12)]),
            ("retraction", [{"op": "remove", "event_id": "c"}]),
        ]:
            print(json.dumps({"id": name, "kind": "transaction", "changes": changes}), file=retide.stdin, flush=True)
            for delta in json.loads(retide.stdout.readline())["deltas"]:
                if delta["kind"] == "delete":
                    del sums[delta["before"]["start"], delta["before"]["end"]]
                else:
                    sums[delta["after"]["start"], delta["after"]["end"]] = int(delta["after"]["sum"])
            print(f"{name}: {sums}")
        summary = json.loads(retide.communicate()[0])["summary"]
    assert sums == {(row["start"], row["end"]): int(row["sum"]) for row in summary["rows"]}


if __name__ == "__main__":
    main()
