"""The rule that all surfaces share, and the errors when a release cannot be checked."""

from pathlib import Path

import pytest

from compat import releases
from compat.facts import breaks
from compat.project import CannotCheck

RELEASED = {"put: function", "put: requires id"}


def test_a_changed_promise_is_shown_with_its_replacement() -> None:
    [found] = breaks(RELEASED, {"put: async function", "put: requires id"})
    assert "put: function" in found
    assert "put: async function" in found


def test_a_demand_can_be_withdrawn_but_not_added() -> None:
    assert not list(breaks(RELEASED, {"put: function"}))
    assert list(breaks(RELEASED, RELEASED | {"put: requires time"})) == ["new demand on users put: requires time"]


def test_a_new_subject_can_make_demands() -> None:
    assert not list(breaks(RELEASED, RELEASED | {"get: function", "get: requires id"}))


def test_a_missing_commit_is_explained() -> None:
    with pytest.raises(CannotCheck, match="full clone"), releases.unpacked("0" * 40):
        pass


def test_a_missing_record_does_not_pass(tmp_path: Path) -> None:
    with pytest.raises(CannotCheck, match="--record"):
        releases.Release("unrecorded", tmp_path).recorded("rust")
