"""Event-time windows that you can correct.

`window` runs a job over a file or a frame, `Engine` takes one change at a time, and `Table` keeps windows in a store.
`retide.store` has the stores themselves, for asyncio, and `retide.spark` runs jobs on Apache Spark.
"""

from retide._aggregate import Aggregate, CustomAgg, Sample
from retide._audit import AdvancePreview, Erased, Erasure, IdRecord, Retraction, StoredEvent, Verdict
from retide._engine import Engine, Event, Remove
from retide._errors import Error, Refusal, RetideWarning, StoreError
from retide._native import VERSION as __version__
from retide._results import Frame, Reject, Result, Summary
from retide._rows import Delta, Outcome, Row, RowId, View
from retide._table import Receipt, Table
from retide._window import window

__all__ = [
    "AdvancePreview",
    "Aggregate",
    "CustomAgg",
    "Delta",
    "Engine",
    "Erased",
    "Erasure",
    "Error",
    "Event",
    "Frame",
    "IdRecord",
    "Outcome",
    "Receipt",
    "Refusal",
    "Reject",
    "Remove",
    "Result",
    "RetideWarning",
    "Retraction",
    "Row",
    "RowId",
    "Sample",
    "StoreError",
    "StoredEvent",
    "Summary",
    "Table",
    "Verdict",
    "View",
    "__version__",
    "window",
]
