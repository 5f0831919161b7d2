"""Decides whether a command's output still agrees with what a release's page shows.

It must be the same, except where docs/library.md lets it change: a message may be reworded. A JSON object may also
gain fields, as a route's answer may.
"""

import json
import re

# Of a refusal, the place and the reason are stable. Of any other message, only the fact that there is one.
REFUSAL = re.compile(r"(\S+:\d+): .* (\([a-z-]+\))")
MESSAGE = re.compile(r"(retide|warning): .*")


def without_wording(line: str) -> str:
    if message := MESSAGE.fullmatch(line):
        return f"{message[1]}: ..."
    if refusal := REFUSAL.fullmatch(line):
        return f"{refusal[1]}: ... {refusal[2]}"
    return line


def json_agrees(released: object, today: object) -> bool:
    if isinstance(released, dict) and isinstance(today, dict):
        if not released.keys() <= today.keys():
            return False
        return all(name == "message" or json_agrees(value, today[name]) for name, value in released.items())
    if isinstance(released, list) and isinstance(today, list):
        return len(released) == len(today) and all(map(json_agrees, released, today))
    # Python holds that 1, 1.0 and True are equal, but a program that reads them may not.
    return type(released) is type(today) and released == today


def line_agrees(released: str, today: str) -> bool:
    try:
        return json_agrees(json.loads(released), json.loads(today))
    except json.JSONDecodeError:
        return without_wording(released) == without_wording(today)


def agrees(released: str, today: str) -> bool:
    released_lines = released.splitlines()
    today_lines = today.splitlines()
    return len(released_lines) == len(today_lines) and all(map(line_agrees, released_lines, today_lines))
