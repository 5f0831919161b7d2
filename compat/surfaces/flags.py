"""The command's surface, from the `--help` of each subcommand. That is the only place where the binary shows it."""

import re
from collections.abc import Iterator

from compat.project import output_of

# An entry starts near the margin, and the lines that describe it are indented further.
ENTRY = re.compile(r"^(?: {2}| {6}(?=--))(\S.*(?:\n(?: {7,}.*| *$))*)", re.MULTILINE)
SECTION = re.compile(r"^(\S.*):\n((?: .*\n|\n)*)", re.MULTILINE)
FLAG = re.compile(r"(?:(?P<short>-\w)(?:, )?)?(?P<long>--[\w-]+)?(?P<value>\[?[ =]\[?<[^>]+>\]?)?(?P<repeats>\.\.\.)?")
POSITIONAL = re.compile(r"(?P<bracket>[<\[])[^>\]]+[>\]](?P<repeats>\.\.\.)?")


def notes(entry: str, label: str) -> list[str]:
    """The values in a note such as `[possible values: a, b]`, which may be wrapped over lines."""
    found = re.search(rf"\[(?:{label}): ([^\]]*)\]", " ".join(entry.split()))
    return found[1].split(", ") if found else []


def value_facts(subject: str, entry: str) -> Iterator[str]:
    for default in notes(entry, "default"):
        yield f"{subject}: defaults to {default}"
    for variable in notes(entry, "env"):
        yield f"{subject}: reads the variable {variable.partition('=')[0]}"
    described_choices = re.findall(r"^ +- ([^\s:]+)", entry.partition("Possible values:")[2], re.MULTILINE)
    choices = notes(entry, "possible values") + described_choices
    for choice in choices:
        yield f"{subject}: accepts {choice}"
    if choices:
        yield f"{subject}: requires one of its choices"


def flag_facts(command: str, usage: str, entry: str, flag: re.Match[str]) -> Iterator[str]:
    name = flag["long"] or flag["short"]
    # The usage line names the required flags, and sums up the rest as [OPTIONS].
    if name in usage.split():
        yield f"{command}: requires {name}"
    for group in re.findall(r"<(-.*?)>(?: |$)", usage):
        if name in re.findall(r"--?[\w-]+", group):
            yield f"{command}: requires one of a group of flags"

    # A flag can be renamed if its old name stays as a visible alias.
    for spelling in [name, *notes(entry, "alias|aliases")]:
        subject = f"{command} {spelling}"
        yield f"{subject}: {'takes a value' if flag['value'] else 'switch'}"
        if flag["short"]:
            yield f"{subject}: short form {flag['short']}"
        if flag["repeats"]:
            yield f"{subject}: repeats"
        yield from value_facts(subject, entry)


def help_facts(command: str, text: str) -> Iterator[str]:
    yield f"{command}: command"
    usage = " ".join(text.partition("Usage: ")[2].partition("\n\n")[0].split())
    if "<COMMAND>" in usage:
        yield f"{command}: requires a subcommand"

    position = 0
    for heading, section in SECTION.findall(text):
        # An example that is wrapped can have a line that starts with a flag.
        if heading in ("Commands", "Examples"):
            continue
        for entry in ENTRY.findall(section):
            if positional := POSITIONAL.match(entry):
                position += 1
                subject = f"{command} argument {position}"
                yield f"{subject}: positional"
                if positional["bracket"] == "<":
                    yield f"{command}: requires argument {position}"
                if positional["repeats"]:
                    yield f"{subject}: repeats"
                yield from value_facts(subject, entry)
            elif entry.startswith("-") and (flag := FLAG.match(entry)):
                yield from flag_facts(command, usage, entry, flag)


def subcommands(text: str) -> list[str]:
    entries = ENTRY.findall(dict(SECTION.findall(text)).get("Commands", ""))
    names = [name for entry in entries for name in [entry.split()[0], *notes(entry, "alias|aliases")]]
    return [name for name in names if name != "help"]


def facts(command: str = "retide") -> Iterator[str]:
    text = output_of(*command.split(), "--help", env={"NO_COLOR": "1"})
    yield from help_facts(command, text)
    for name in subcommands(text):
        yield from facts(f"{command} {name}")
