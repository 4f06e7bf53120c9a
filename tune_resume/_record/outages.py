"""Retries requests to a failing storage, where going on without a file would lose what the file holds."""

import contextlib
import errno
import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from tune_resume._common.containment import contained
from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)

T = TypeVar("T")

MOST_SECONDS = 60.0
_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 4.0
_LASTING = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES)  # a retry would not help


class StorageOutage(ResumeError):
    """The storage fails, which says nothing about the file. Tune pickles it by name into `error.pkl`."""


PASSING = (StorageOutage, MemoryError)
"""The errors that another try, or another machine, may not have."""


@contextlib.contextmanager
def contained_unless_passing(loss: str) -> Iterator[None]:
    """Turn an error into a warning, as `contained` does, but raise one that may pass."""
    try:
        yield
    except PASSING:
        raise
    except Exception:
        with contained(loss):
            raise


def with_retries(place: object, request: Callable[[], T]) -> T:
    """Repeat a request about `place` until it works, or raise `StorageOutage` after `MOST_SECONDS`."""
    deadline = time.monotonic() + MOST_SECONDS
    pause_s = _FIRST_PAUSE_S
    while True:
        try:
            return request()
        except (ResumeError, MemoryError):
            raise
        except Exception as error:  # each client has errors of its own
            if time.monotonic() > deadline or getattr(error, "errno", None) in _LASTING:
                raise StorageOutage(
                    f"The storage fails on {place}: {error}. Try again when it works."
                ) from error
            if pause_s == _FIRST_PAUSE_S:
                logger.warning("The storage fails on %s: %s. Trying for %.0f s.", place, error, MOST_SECONDS)
        time.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
