"""The form of the listers' tests: a small released source, and one edit to it."""

from collections.abc import Callable, Iterable

from compat.facts import breaks


def assert_verdict(
    list_facts: Callable[[str], Iterable[str]], source: str, old: str, new: str, named: str | None
) -> None:
    """Asserts that replacing `old` by `new` is a break whose report has `named`, or no break if that is None."""
    assert old in source
    report = "\n".join(breaks(set(list_facts(source)), set(list_facts(source.replace(old, new)))))
    if named is None:
        assert report == ""
    else:
        assert named in report
