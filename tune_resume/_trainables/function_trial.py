"""A function trainable in its actor: what we add to Tune's steps and saves.

The function runs in a thread of its own, which halts in each report until Tune takes the next step. It can
halt between two passes in the same way, with a result that Tune does not log. Tune asks for a save right
after a report, so the function first runs on to the end of its pass.
"""

import collections
import math
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from tune_resume._checkpoints.names import index_of
from tune_resume._common.containment import contained
from tune_resume._ray import train, trainables
from tune_resume._record.folder import Folder
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables.loop_tracer import LoopTracer
from tune_resume._trainables.options import (
    BOUNDARY,
    NOT_RESTORED,
    NOT_SAVED,
    Boundary,
    Options,
    decision_topic,
)
from tune_resume._trainables.own_checkpoints import OwnCheckpoints
from tune_resume._trainables.resumable_loops import LoopsPosition, ResumableLoops
from tune_resume._trainables.saving import GivenCheckpoint, PieceLocation
from tune_resume._trainables.training import Training
from tune_resume._worker import checkpoint_use, reseeding, uploads

_PASS_END_TIMEOUT_S = 5.0  # how long the user's own checkpoint may wait to be registered
_POLL_S = 0.2


class FunctionTrial:
    """One start of a function. Make it just before the function's thread starts.

    Args:
        restored: The metrics of the checkpoint that Tune has given it.
    """

    def __init__(self, trainable: Any, options: Options, restored: dict[str, object]) -> None:
        self._trainable = trainable
        self._session = train.current_session()
        self._storage = self._session.storage
        self._restored = restored

        label = trainable.trial_id.rpartition("_")[2]
        training = Training(options, trainables.name_of(self._storage), label)
        training.set_config(trainable.config)
        with contained_unless_passing(NOT_RESTORED):
            if given := train.given_checkpoint():
                training.given = GivenCheckpoint.read(Folder.at(given.path, given.filesystem))
        experiment = Folder.at(*trainables.experiment_of(self._storage))
        training.begin(experiment / options.starts, self._session.training_thread)

        self._training = training
        self.own = OwnCheckpoints(training, self._halt_if_wanted)
        self.tracer = LoopTracer(self.own, trainable.config)
        self.loops = ResumableLoops(training, self._halt, self._resend, lambda: self.tracer.has_asked)
        self._pending = collections.deque[Any]()  # results that Tune has yet to get
        self._is_between_passes = False
        self._has_returned = False
        self._unreported_s = 0.0
        self._saved: object = None  # our checkpoint, until Tune takes the next step

    def close(self) -> None:
        """Let go of the function's objects at once, as the actor's next trial may need their memory."""
        self.own.leave()
        vars(self.loops).clear()
        vars(self).clear()

    # In the function's thread

    def on_get_checkpoint(self) -> None:
        """Note that the function has called `get_checkpoint()`."""
        if not self.loops.is_used:
            self.tracer.on_get_checkpoint()

    def passes(self, items: Iterable[Any], every: int | None, caller: FrameType) -> Iterator[Any]:
        """Return the iterator of a `resumable`. From the first on, we write the checkpoints."""
        if not self.loops.is_used:
            self.tracer.stop()
            self.own.leave()
            if self.loops.target:
                checkpoint_use.count_as_asked(self._session)
        return self.loops.passes(items, every, caller)

    def report(self, original: Callable[[], object], metrics: dict[str, object]) -> object:
        """Take the place of the function's report, which halts it until Tune's next step."""
        if train.RETURNED in metrics:
            self.tracer.stop()
            if self.loops.is_catching_up:
                self._training.warn(
                    "has ended without reaching the loop in which it saved, so nothing has run."
                )
            return original()
        if self.loops.is_catching_up:  # Tune has this row
            return None

        self.loops.note_report()
        if not self.loops.is_used:
            self.tracer.before_report()
        if self._training.seed:
            reseeding.count_as_reseeded(self._session)
        with uploads.with_more_files(self._add_to):
            outcome = original()
        self.tracer.after_report()
        return outcome

    def _add_to(self, files: Path | None) -> None:
        """Store the state beside a checkpoint that the function reports."""
        with contained(NOT_SAVED):
            if self.tracer.has_asked and not self.loops.is_used:
                self.tracer.before_save()
                self.own.write(self.own.capture(self._home(), files))

    def _halt_if_wanted(self) -> None:
        if self.loops.is_save_wanted:
            self._halt("asked")

    def _halt(self, why: Boundary) -> None:
        if self.loops.is_save_wanted and why != "first":
            why = "asked"
        train.halt(self._session, {BOUNDARY: why})

    def _resend(self, reports: list[dict[str, object]]) -> None:
        self._pending += map(train.result_of, reports)

    # In the actor's thread

    def next_result(self, original: Callable[[], Any]) -> Any:
        """Take the place of Tune's wait for the function's next result."""
        began = time.monotonic()
        self._saved = None
        result = self._pending.popleft() if self._pending else self._note_result(original())
        while result and self._is_dropped(result.metrics.get(BOUNDARY)):
            result = self._note_result(original())

        if result and BOUNDARY in result.metrics:
            self._unreported_s += time.monotonic() - began
        elif result and self._unreported_s:  # Tune would time only the last part of the step
            result.metrics.setdefault("time_this_iter_s", self._unreported_s + time.monotonic() - began)
            self._unreported_s = 0.0
        return result

    def save(self, original: Callable[[], Any]) -> Any:
        """Take the place of Tune's save, which only hands over the checkpoint of the last report."""
        if not self.loops.is_used:
            with contained(NOT_SAVED):
                self._finish_pass()
            return original()

        own = trainables.reported_checkpoint(self._trainable)
        metrics = dict(trainables.last_result(self._trainable) or self._restored or {"training_iteration": 0})
        with contained("A function around resumable() has failed to save, and goes on"):
            if own:
                self._save_beside(Folder.at(own.path, own.filesystem))
            # PBT may ask twice. Tune counts one save then, and would give a second one's number out again.
            elif not self._saved and self._reach_boundary():
                self._saved = uploads.new_checkpoint(self._storage, self._write_checkpoint)
        self.loops.note_save()
        return original() if own else train.result_of(metrics, self._saved)

    def _is_dropped(self, why: Boundary | None) -> bool:
        """Tell whether a halt is kept from the driver."""
        if why == "asked":  # too late for the save that asked
            return True
        return why is not None and not self._training.options.takes_boundaries

    def _finish_pass(self) -> None:
        """Let the rest of a pass run where that is known to matter, or would be skipped by a pause."""
        decision = self._decision() if self.own.is_pass_open else "stop"
        if decision == "pause":
            self._run_ahead(math.inf)
        elif decision != "stop" and self.own.rest_matters:
            self._run_ahead(_PASS_END_TIMEOUT_S)

    def _reach_boundary(self) -> bool:
        """Run on to a pass's end, and return whether that worked. A trial that ends stops at a report."""
        if self._is_between_passes:
            return True
        is_ending = self._decision() == "stop"
        if is_ending and not self.loops.is_running:
            return False
        while not self._has_returned and self._run_ahead(math.inf):
            if self._is_between_passes or is_ending:
                break
        return self._is_between_passes

    def _run_ahead(self, seconds: float) -> bool:
        """Let the function run until it halts again. Returns whether it has."""
        deadline = time.monotonic() + seconds
        result = None
        self.loops.is_save_wanted = True
        while not result and self._session.training_thread.is_alive() and time.monotonic() < deadline:
            result = self._note_result(train.next_result_within(self._session, _POLL_S))
        self.loops.is_save_wanted = False
        if result and result.metrics.get(BOUNDARY) != "asked":
            self._pending.append(result)
        return bool(result)

    def _note_result(self, result: Any) -> Any:
        self._is_between_passes = bool(result) and BOUNDARY in result.metrics
        self._has_returned = bool(result) and train.RETURNED in result.metrics and not self._is_between_passes
        return result

    def _decision(self) -> str:
        """Return "stop" or "pause" if Tune has decided that on the last result."""
        mark = self._training.options.kv.get(decision_topic(self._training.name))
        decision, _, iteration = mark.partition(" ")
        last = trainables.last_result(self._trainable) or {}
        return decision if iteration == str(last.get("iterations_since_restore")) else ""

    def _position(self) -> LoopsPosition:
        position = self.loops.position()
        position.reports = [result.metrics for result in self._pending if BOUNDARY not in result.metrics]
        return position

    def _write_checkpoint(self, folder: Path) -> None:
        self._training.store.write_checkpoint(
            folder, self._home(), self._position(), self.loops.variables.by_plain_name()
        )

    def _save_beside(self, checkpoint: Folder) -> None:
        """Store the state beside a checkpoint that a function with `resumable` has reported all the same."""
        if not self.loops.is_running or self._reach_boundary():
            files = Path(checkpoint.root) if checkpoint.is_local else None
            home = PieceLocation(self._home().folder, index_of(checkpoint.name))
            store = self._training.store
            with uploads.with_more_files():
                store.write_beside(store.capture(home, self._position(), files))

    def _home(self) -> PieceLocation:
        """Return the place for the pieces of the checkpoint that is being stored."""
        folder, _ = trainables.next_checkpoint(self._storage)
        return PieceLocation(Folder.at(*folder), self._storage.current_checkpoint_index)
