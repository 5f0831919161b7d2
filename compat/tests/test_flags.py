"""The flags' lister, on help text in both of clap's layouts."""

from collections.abc import Iterator

import pytest

from compat.surfaces.flags import help_facts, subcommands
from compat.tests.changes import assert_verdict

SOURCE = """Print the rows

Usage: retide rows [OPTIONS] --time <FIELD> [FILES]...

Arguments:
  [FILES]...  The files

Options:
      --time <FIELD>  The time
      --store <URL>   A store [env: RETIDE_STORE] [default:
                      retide.db]
  -f, --follow        Wait for more

Output:
      --format <FORMAT>
          How to write

          Possible values:
          - table: Aligned columns
          - csv:   CSV

Examples:
  retide rows \\
      --example 1
"""


def list_facts(source: str) -> Iterator[str]:
    return help_facts("retide rows", source)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("FILES", "INPUTS", None),
        ("--example", "--other", None),
        ("[default:\n                      retide.db]", "[default: retide.db]", None),
        ("[OPTIONS] --time <FIELD>", "[OPTIONS]", None),
        ("Options:\n", "Options:\n      --quiet  Say less\n", None),
        ("--follow        Wait for more", "--tail  Wait for more [aliases: --follow]", None),
        ("--follow", "--tail", "--follow: switch"),
        ("-f, ", "    ", "short form -f"),
        ("--follow ", "--follow <HOW>", "--follow: switch"),
        ("RETIDE_STORE", "RETIDE_URL", "RETIDE_STORE"),
        ("retide.db", "other.db", "defaults to retide.db"),
        ("- csv:", "- tsv:", "accepts csv"),
        ("The time", "The time [possible values: ts]", "--time: requires one of its choices"),
        ("[OPTIONS]", "[OPTIONS] --store <URL>", "requires --store"),
        ("[OPTIONS]", "[OPTIONS] <--store <URL>|--follow>", "requires one of a group"),
        ("[FILES]", "<FILES>", "requires argument 1"),
        ("]...", "]", "argument 1: repeats"),
    ],
)
def test_help(old: str, new: str, named: str | None) -> None:
    assert_verdict(list_facts, SOURCE, old, new, named)


def test_subcommands_are_found_among_wrapped_descriptions() -> None:
    text = "Commands:\n  window  Compute\n          windows\n  demo    Show\n  help    Print\n\nOptions:\n  -h\n"
    assert subcommands(text) == ["window", "demo"]
