"""What a released command's output may, and may not, become."""

import pytest

from compat.programs.output import agrees


@pytest.mark.parametrize(
    ("released", "today", "is_compatible"),
    [
        ("stdin:4: too late (final)", "stdin:4: the row is closed (final)", True),
        ("stdin:4: too late (final)", "stdin:4: too late (sealed)", False),
        ("stdin:4: too late (final)", "stdin:5: too late (final)", False),
        ("retide: no such file", "retide: it is missing", True),
        ('{"reason":"final","message":"a"}', '{"reason":"final","message":"b","more":1}', True),
        ('{"reason":"final","message":"a"}', '{"reason":"final"}', False),
        ('{"rows":[{"count":1}]}', '{"rows":[{"count":1.0}]}', False),
        ('{"rows":[1]}', '{"rows":[1,2]}', False),
        ("start,end", "start,stop", False),
        ("start,end", "start,end\n0,10", False),
    ],
)
def test_output(released: str, today: str, is_compatible: bool) -> None:
    assert agrees(released, today) == is_compatible
