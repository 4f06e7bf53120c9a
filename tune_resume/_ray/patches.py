"""Replace an attribute of Ray's for the length of one call."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

_lock = threading.RLock()  # modules are shared by experiments in other threads


@contextlib.contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    with _lock:
        was_own, before = name in vars(owner), getattr(owner, name)
        setattr(owner, name, value)
        try:
            yield
        finally:
            if was_own:
                setattr(owner, name, before)
            else:
                delattr(owner, name)
