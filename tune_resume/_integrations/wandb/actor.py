"""In the actor that logs a resumed trial to W&B: choose the run, and drop the results that it has.

W&B can neither replace a step nor take the id of a deleted run again. So a trial's run is the first of
`<id>`, `<id>-attempt-2`, `<id>-attempt-3` and so on that exists and agrees with the trial's results.
"""

import contextlib
import functools
import itertools
import logging
import math
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from tune_resume._ray.patches import Function, around, patched
from tune_resume._results.repeats import comparable

logger = logging.getLogger(__name__)

OURS = "tune_resume"  # the kind of the items that we put among Ray's
_ABANDONED = "tune_resume/abandoned"  # in a run's summary

# The kind and the content of an item. Ray's hold a result, a checkpoint's path, or None for the end.
Item = tuple[object, Any]


@dataclass(frozen=True)
class Opening:
    """The first item of a queue, with what the actor needs to choose a run."""

    attempt: int
    must_exist: bool  # the run with the plain id, unless it was deleted
    has_history: bool  # the results that follow begin with the trial's first
    is_rllib: bool = False


@dataclass(frozen=True)
class Differs:
    """A step has come out otherwise than before the interruption."""

    iteration: int


class GoesOn:
    """The end that follows is not the trial's, which a later attempt takes up."""


def resuming(actor: Any) -> type:
    """Return a subclass of Ray's logging actor."""

    def run(self: Any) -> None:
        import wandb

        self.queue = inbox = _Inbox(self.queue)
        with patched(wandb, "init", around(functools.partial(_open_run, inbox))):
            actor.run(self)

    return type(actor.__name__, (actor,), {"run": run})


class _Inbox:
    """The actor's queue, which can be read ahead."""

    def __init__(self, queue: Any) -> None:
        self._source = queue
        self._read: deque[Item] = deque()
        self.logged_until = 0  # the iteration up to which results are dropped

    def look_ahead(self) -> Iterator[Any]:
        """Yield the content of each item from the first on, and wait for more."""
        for index in itertools.count():
            if index == len(self._read):
                self._read.append(self._source.get())
            yield self._read[index][1]

    def get(self) -> Item:
        while True:
            kind, content = self._read.popleft() if self._read else self._source.get()
            if isinstance(content, dict):
                if content.get("training_iteration", math.inf) <= self.logged_until:
                    continue
                self.logged_until = 0  # an earlier step is logged from now on, as under PBT
            if kind != OURS:
                return kind, content


def _open_run(inbox: _Inbox, init: Function, *args: object, **options: Any) -> object:
    """Stand in for `wandb.init`."""
    init = functools.partial(init, *args, **options)
    opening = next(inbox.look_ahead())
    if not isinstance(opening, Opening):  # Ray has restarted the actor
        return init()
    for run in _earlier_runs(init, options["id"], opening):
        summary = dict(run.summary)
        if _ABANDONED not in summary:
            # Without the history, a new run would lack the earlier steps.
            if not opening.has_history or _agrees(inbox, summary, opening.is_rllib):
                break
            logger.warning(
                "The W&B run %s has values that the resume has rolled back, and W&B cannot replace them. "
                "So the trial gets a new run with its history. The earlier one is tagged as abandoned.",
                run.id,
            )
        run.summary[_ABANDONED] = True
        run.tags = sorted({*run.tags, "abandoned"})
        run.finish(exit_code=1)
    else:
        run = init(id=_spare_id(options["id"], opening.attempt), resume="allow")
    inbox.logged_until = _last_iteration(run.summary)
    return run


def _earlier_runs(init: Function, plain_id: str, opening: Opening) -> Iterator[Any]:
    """Open each of the trial's runs in turn, the oldest first."""
    from wandb.errors import CommError, UsageError

    # Asking for a run that must exist fails at once, and making a deleted one only after W&B's time limit.
    ids = [_spare_id(plain_id, attempt) for attempt in range(2, opening.attempt)]
    if opening.must_exist:
        ids.insert(0, plain_id)
    else:
        with contextlib.suppress(CommError):
            yield init(id=plain_id, resume="allow")
    for run_id in ids:
        with contextlib.suppress(UsageError):
            yield init(id=run_id, resume="must")


def _spare_id(plain_id: str, attempt: int) -> str:
    return f"{plain_id}-attempt-{attempt}"


def _last_iteration(summary: Mapping[str, Any]) -> int:
    return int(summary.get("training_iteration", summary.get("_step", -1) + 1))


def _agrees(inbox: _Inbox, summary: Mapping[str, object], is_rllib: bool) -> bool:
    """Read ahead to a run's last step, and tell whether the trial has the same results up to there."""
    last = _last_iteration(summary)
    if not last:
        return True
    for content in inbox.look_ahead():
        match content:
            case GoesOn():
                return True
            case Differs(iteration) if iteration <= last:
                break
            case {"training_iteration": iteration} if iteration >= last:
                return iteration > last or _has_same_numbers(content, summary, is_rllib)
            case dict() if "training_iteration" not in content:  # a subclass has left it out
                return True
            case None:  # it has ended before that step
                break
    return False


def _has_same_numbers(result: dict[str, object], summary: Mapping[str, object], is_rllib: bool) -> bool:
    for key, value in comparable(result, rllib=is_rllib).items():
        shown = summary.get(key)
        if not isinstance(value, Real) or not isinstance(shown, Real):
            continue
        if value != shown and not (math.isnan(value) and math.isnan(shown)):
            return False
    return True
