"""The one rule by which every surface is compared.

A surface is a set of facts, each a line of the form `SUBJECT: CLAIM`.

Most facts are promises, such as `retide window --key: takes a value`. A promise may be added, but never withdrawn.

A claim that starts with `requires` or `may be` is a demand, which is something that the user's program must supply or
handle. A demand may be withdrawn, but never added to a subject that was released.
"""

from collections.abc import Iterator, Set

DEMANDS = ("requires ", "may be ")


def subject_of(fact: str) -> str:
    return fact.partition(": ")[0]


def is_demand(fact: str) -> bool:
    return fact.partition(": ")[2].startswith(DEMANDS)


def in_order(facts: Set[str]) -> list[str]:
    """Sorts by subject first, which keeps a type's facts ahead of its members' facts."""
    return sorted(facts, key=lambda fact: fact.partition(": "))


def breaks(released: Set[str], today: Set[str]) -> Iterator[str]:
    """Describes each way in which `today` could break a program that was written against `released`."""
    added = in_order(today - released)
    for fact in in_order(released - today):
        if not is_demand(fact):
            replacements = [f"\n               now  {new}" for new in added if subject_of(new) == subject_of(fact)]
            yield f"removed or changed  {fact}" + "".join(replacements)

    released_subjects = {subject_of(fact) for fact in released}
    for fact in added:
        if is_demand(fact) and subject_of(fact) in released_subjects:
            yield f"new demand on users {fact}"
