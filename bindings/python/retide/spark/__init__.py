"""retide on Apache Spark. Spark distributes, shuffles, retries and checkpoints, and retide is the operator.

It needs `pip install 'retide[spark]'`, on the driver and on every executor.
"""

import importlib.util

if not all(importlib.util.find_spec(name) for name in ("pyspark", "pyarrow", "pandas")):
    raise ImportError("retide.spark needs PySpark, PyArrow and pandas; pip install 'retide[spark]'")

from retide.spark._batch import rejects, window
from retide.spark._stream import changes

__all__ = ["changes", "rejects", "window"]
