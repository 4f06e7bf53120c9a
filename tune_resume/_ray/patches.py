"""Change Ray: for the length of one call, or as soon as one of its modules is imported."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from types import ModuleType

import wrapt

from tune_resume._common.containment import contained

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


def on_import(module: str, patch: Callable[[ModuleType], None], loss: str) -> None:
    """A patch that does not fit this release costs only `loss`, and the import goes on."""
    wrapt.register_post_import_hook(contained(loss)(patch), module)
