"""`resumable`, with which a training function needs no checkpoint code."""

import numbers
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from tune_resume._common.containment import contained
from tune_resume._ray import train
from tune_resume._trainables import function_hooks
from tune_resume.errors import ResumeError

T = TypeVar("T")

_NO_CALLBACK = (
    "resumable() saves nothing, because this trial is not recorded. "
    "Add tune_resume.RegistryCallback() to the callbacks of the RunConfig."
)
_IN_TRAIN = "resumable() saves nothing in a worker of Ray Train. Report checkpoints there, and load them."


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
            contained.warn_once(_IN_TRAIN, _IN_TRAIN)
        elif train.is_in_function_trial() and not hooks:
            contained.warn_once(_NO_CALLBACK, _NO_CALLBACK)
        return iter(self._items)


def resumable(items: Iterable[T], every: int | None = None) -> Passes[T]:
    """Make a `for` loop in a training function save between its passes, and go on from there at a resume.

    A checkpoint has the function's variables, all that they hold, and the random generators. The loop also
    saves when it ends, on a signal, and when a rule or a scheduler pauses, clones or ends the trial. Outside
    Tune and in a worker of Ray Train, it only iterates.

    Example:
        ```python
        for epoch in resumable(range(100), every=5):
            tune.report({"loss": run_epoch(model, optimizer)})
        ```

    Args:
        items: What the loop goes through. A resume makes the items again, and drops those that are done.
        every: The passes between checkpoints. By default the callback's `checkpoint_every_s` decides.

    Returns:
        An iterable of the same items. It may be wrapped in `tqdm`.

    Raises:
        ResumeError: If an argument cannot be used. In a trial, iterating raises it if something around the
            loop would begin again at a resume: a plain `for` loop, `enumerate` or `zip`.
    """
    if not isinstance(items, Iterable) and not hasattr(items, "__getitem__"):
        raise ResumeError(
            f"resumable() got {type(items).__name__!r}, which has no items. "
            "Pass what the loop goes through, as in resumable(range(epochs))."
        )
    if every is None:
        return Passes(items, None)
    is_number = isinstance(every, numbers.Real) and not isinstance(every, bool)
    if not (is_number and every >= 1 and every % 1 == 0):
        raise ResumeError(f"every={every!r} cannot be used. Pass a whole number of passes above 0, or None.")
    return Passes(items, int(every))
