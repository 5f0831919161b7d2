"""The one family of exceptions."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from retide._rows import RowId

# Quoted text is the user's own, and stays as it is.
_QUOTED_OR_FLAG = re.compile(r'"(?:[^"\\]|\\.)*"|(?<![\w-])--([a-z]+(?:-[a-z]+)*)')


class Error(Exception):
    """A call that failed. Its `code` is stable, and is the same in every language. Its message may change."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


class Refusal(Error):
    """A change that was not made. The engine is as it was."""

    id: str | None = None
    """The event at fault, where one can be named."""
    row: "RowId | None" = None
    """The final row that it would have touched."""

    @property
    def reason(self) -> str:
        """Its code, by the name that it has in a `Reject`."""
        return self.code


class StoreError(Error):
    """A call to a store that failed."""

    may_have_written: bool = False
    """If not, the call is safe to repeat."""
    floor: int | None = None
    """For `trimmed`, the lowest cursor that can still be read after."""


class RetideWarning(UserWarning):
    """Records were refused, or something may not be what was meant."""


def in_keywords(message: str) -> str:
    """Names the command's flags as Python's keywords."""
    return _QUOTED_OR_FLAG.sub(lambda found: found[1].replace("-", "_") if found[1] else found[0], message)


def from_native(code: str, message: str, **details: object) -> Error:
    error = StoreError(code, message) if details else Error(code, in_keywords(message))
    vars(error).update(details)
    return error
