"""`retide.window`."""

import json
from typing import Unpack

from retide import _native
from retide._data import Data, native_data
from retide._errors import Error
from retide._job import JobOptions, job_of, whole
from retide._results import Result, Summary, refusals_told, reject_of, warn


def window(data: Data, *, time: str, threads: int | None = None, **options: Unpack[JobOptions]) -> Result:
    """Computes windows, as the command `retide window` does. Its flags are the keywords.

    `data` is a path or several, a frame with the Arrow stream interface, mappings, or the bytes of a file.
    A refused record is no error: it gives a warning, and is in `Result.rejects`.
    """
    if threads is not None and whole("threads", threads) < 1:
        raise Error("usage", f"threads is {threads}; it must be at least 1")
    job = json.dumps(job_of(time, options))
    frame, counts, rejects, warnings = _native.window(job, native_data(data), threads)
    result = Result(frame, Summary(*counts), rejects)
    if rejects:
        first = reject_of(json.loads(rejects[: rejects.index(b"\n")]))
        warnings.insert(0, refusals_told(result.summary, "result.rejects", first))
    warn(warnings)
    return result
