"""Tells the user how far slow work has come, in lines that also suit a job's log file."""

import logging
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

logger = logging.getLogger(__name__)

QUIET_S = 5.0
_Item = TypeVar("_Item")


def counted(label: str, items: Collection[_Item]) -> Iterator[_Item]:
    """Yield the items, and log the count whenever the work on them has taken another few seconds."""
    said_at = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - said_at > QUIET_S:
            said_at = time.monotonic()
            logger.info("%s: %s of %s.", label, f"{done:,}", f"{len(items):,}")
        yield item
