"""Spares a process's start the cost of Python's cycle collector.

Imports and journals make many objects and next to no garbage, and each full collection visits them all.
"""

import contextlib
import gc
from collections.abc import Iterator

_RARELY = 1_000_000  # new objects between two collections, where Python's own limit is some hundreds


@contextlib.contextmanager
def collected_rarely() -> Iterator[None]:
    """Raise the collector's threshold for a block. One that the block itself sets stays."""
    before = gc.get_threshold()
    if before[0]:  # 0 means that the user has turned the collector off
        gc.set_threshold(_RARELY)
    try:
        yield
    finally:
        if gc.get_threshold()[0] == _RARELY and before[0] != _RARELY:  # not within another such block
            if not gc.get_freeze_count():  # this makes the objects old without a visit
                gc.freeze()
                gc.unfreeze()
            gc.set_threshold(*before)
