"""`resumable`, with which a training function needs no checkpoint code."""

import logging
import numbers
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from tune_resume._ray import train
from tune_resume._trainables import function_hooks
from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_NO_CALLBACK = (
    "resumable() saves nothing, because this trial is not recorded. "
    "Add tune_resume.RegistryCallback() to the callbacks of the RunConfig."
)
_IN_TRAIN = "resumable() saves nothing in a worker of Ray Train. Report checkpoints there, and load them."

_warned: set[str] = set()


class Passes(Generic[T]):
    """The items of a loop that saves between its passes. Make one with `resumable`."""

    def __init__(self, items: Iterable[T], every: int | None) -> None:
        self._items = items
        self._every = every

    def __len__(self) -> int:
        """Serve a progress bar. Raises `TypeError` if the items have no length."""
        return len(self._items)  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[T]:
        hooks = next(iter(function_hooks.installed), None)
        if hooks and hooks.trial and threading.current_thread() is train.current_session().training_thread:
            return hooks.trial.passes(self._items, self._every, sys._getframe(1))
        if train.current_context() or train.is_in_train_worker():
            _warn_once(_IN_TRAIN)
        elif train.is_in_function_trial() and not hooks:
            _warn_once(_NO_CALLBACK)
        return iter(self._items)


def resumable(items: Iterable[T], every: int | None = None) -> Passes[T]:
    """Have a `for` loop in a training function save between its passes, and go on from there after a resume.

    A checkpoint has the function's variables, all that they hold, and the random generators. Outside Tune
    it only iterates.

    Args:
        items: What the loop goes through. A resume makes them again, and drops those that are done.
        every: Save after so many passes. By default it saves by the callback's `checkpoint_every_s`.

    Raises:
        ResumeError: An argument cannot be used. In a trial, iterating raises it if something around the
            loop would begin again at a resume.
    """
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise ResumeError(
            f"resumable() got {type(items).__name__!r}, which has no items. "
            "Pass what the loop goes through, as in resumable(range(epochs))."
        )
    is_count = (
        isinstance(every, numbers.Real) and not isinstance(every, bool) and every >= 1 and every % 1 == 0
    )
    if every is not None and not is_count:
        raise ResumeError(f"every={every!r} cannot be used. Pass a whole number of passes above 0, or None.")
    return Passes(items, None if every is None else int(every))


def _warn_once(text: str) -> None:
    if text not in _warned:
        _warned.add(text)
        logger.warning("%s", text)
