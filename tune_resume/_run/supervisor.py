"""Tune's controller, with the few turns at which we listen or step in.

Callbacks are not enough: none is called when a trial is created or paused, none says why a trial ended,
and none can hold a trial's next step until its checkpoint is in the journal.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayActorError, RayTaskError
from ray.tune.execution.tune_controller import TuneController
from ray.tune.utils import flatten_dict

from tune_resume._common.containment import Containment
from tune_resume._plan.experiment import BY_BUDGET, BY_ITSELF, BY_RULE, BY_STOP_ALL, RUNNING
from tune_resume._ray import stoppers
from tune_resume._ray.patches import replaced
from tune_resume._ray.support import missing_from_modules, unsupported
from tune_resume._record.lease import Lease
from tune_resume._run.checkpoints import Checkpoints, relative_path
from tune_resume._run.recorder import Recorder
from tune_resume._run.search_state import Memory
from tune_resume._run.signals import Stop

if TYPE_CHECKING:
    from tune_resume._run.realignment import Realignment

# When a whole job is signalled or killed, its workers can die a moment before the driver hears of it.
SIGNAL_GRACE_S = 2.0
SAVE_PATIENCE_S = 60.0
_ATTRIBUTES = (
    "_actor_manager",
    "_cached_trial_decisions",
    "_callbacks",
    "_class_cache",
    "_fail_fast",
    "_has_errored",
    "_max_pending_trials",
    "_maybe_execute_queued_decision",
    "_placeholder_resolvers",
    "_queue_decision",
    "_running_trials",
    "_schedule_trial_save",
    "_scheduler_alg",
    "_search_alg",
    "_stopper",
    "_trial_to_actor",
    "_wrapped",
)


@dataclass
class Supervision:
    recorder: Recorder
    memory: Memory
    checkpoints: Checkpoints
    lease: Lease
    stop: Stop
    interrupt: threading.Event  # Tune's own: it saves and returns
    check_first_result: Callable[[Any, dict[str, Any]], None]
    close: Callable[[], None]
    contained: Containment
    realignment: Realignment | None = None
    adjust: Callable[[Any], None] = lambda trial: None
    has_overrides: bool = False
    claim_folder: Callable[[str], None] = lambda name: None
    max_running: int | None = None

    is_stopping: bool = False  # read once per step, so that a step sees one answer
    is_recording: bool = True
    just_saved: set[Any] = field(default_factory=set)
    after_commit: list[Any] = field(default_factory=list)  # their next step waits for the journal
    idle: set[Any] = field(default_factory=set)  # they need nothing more before the stop
    cut: list[Any] | None = None  # collects the trials that a stop of the whole experiment ends
    cut_by_failure: set[Any] = field(default_factory=set)
    last_death: float = -SIGNAL_GRACE_S
    last_failure: Exception | None = None  # the journal has it already


def check_supported(controller: Any) -> None:
    overridden = (name for name in vars(Supervised) if name[:2] != "__" and name not in _OUR_OWN)
    if missing := missing_from_modules() + [
        f"TuneController.{n}" for n in (*overridden, *_ATTRIBUTES) if not hasattr(controller, n)
    ]:
        raise unsupported(missing)


def is_supervised(controller: Any) -> bool:
    return isinstance(controller, Supervised)


def supervise(controller: Any, supervision: Supervision) -> None:
    controller.__class__ = Supervised
    controller.ours = supervision


class Supervised(TuneController):  # type: ignore[misc]
    ours: Supervision

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = super().__getstate__()
        del state["ours"]
        return state

    def step(self) -> None:
        ours = self.ours
        try:
            ours.stop.listen()
            ours.lease.check()
            ours.is_stopping = ours.stop.is_requested
            super().step()
            if ours.is_stopping and (
                ours.stop.is_overdue or not any(map(self._is_awaited, self._running_trials))
            ):
                ours.interrupt.set()
        except (SystemExit, KeyboardInterrupt):  # Tune skips its clean-up for these
            ours.close()
            raise
        except Exception as error:
            if error is not ours.last_failure:
                ours.recorder.aborted(error)
            raise

    def checkpoint(self, force: bool = False, wait: bool = False) -> None:
        """Tune calls this after each event. The journal goes first, so it is never behind Tune's state."""
        ours = self.ours
        if force or ours.recorder.is_due:
            self._commit()
        ours.recorder.journal.retry()
        ours.just_saved.clear()
        while ours.after_commit:
            trial = ours.after_commit.pop(0)
            if trial.status == RUNNING and trial in self._trial_to_actor:
                self._schedule_trial_train(trial)
        if ours.lease.is_ours():
            if not ours.recorder.journal.is_behind:
                ours.checkpoints.delete_outdated()
            super().checkpoint(force=force, wait=wait)

    def cleanup(self) -> None:
        self.ours.is_recording = False  # Tune now marks interrupted trials as terminated
        try:
            super().cleanup()
        finally:
            self.ours.close()
            self.ours.stop.raise_if_requested()

    def add_trial(self, trial: Any, ordinal: int | None = None) -> None:
        if self._placeholder_resolvers:
            trial.resolve_config_placeholders(self._placeholder_resolvers)
        self.ours.adjust(trial)
        self.add_resolved_trial(trial)
        trial.init_local_path()  # names its folder
        with self.ours.contained("A trial shares its folder with the files of an earlier experiment"):
            self.ours.claim_folder(trial.relative_logdir)
        self.ours.recorder.created(trial, ordinal)

    def add_resolved_trial(self, trial: Any) -> None:
        """Resolving again would draw `sample_from` anew, and undo PBT's mutations."""
        with replaced(self, "_placeholder_resolvers", None):
            super().add_trial(trial)

    def _commit(self) -> None:
        if self.ours.memory.needs_snapshots:
            self._finish_saves()
        self.ours.recorder.commit(self.get_live_trials(), left_out=self.ours.cut_by_failure)

    def _finish_saves(self) -> None:
        """The scheduler already counts on these checkpoints, so its snapshot must not be without them."""
        events = self._actor_manager._actor_task_events
        for trial in [trial for trial in self._running_trials if trial.is_saving]:
            future = getattr(trial.temporary_state.saving_to, "future", None)
            patience = 0 if self.ours.stop.is_overdue else SAVE_PATIENCE_S
            if future in events.get_futures() and ray.wait([future], timeout=patience)[0]:
                events.resolve_future(future)

    def _is_awaited(self, trial: Any) -> bool:
        return trial not in self.ours.idle and (trial.is_saving or self.ours.checkpoints.can_save(trial))

    def _maybe_update_trial_queue(self) -> None:
        if not self.ours.is_stopping:
            super()._maybe_update_trial_queue()

    def _maybe_add_actors(self) -> None:
        """The search limits only the trials that it creates, and a resume can bring more than that."""
        limit = self.ours.max_running
        if self.ours.is_stopping or (limit and len(self._trial_to_actor) >= limit):
            return
        most = self._max_pending_trials
        if limit:
            most = min(most, self._actor_manager.num_pending_actors + limit - len(self._trial_to_actor))
        with replaced(self, "_max_pending_trials", most):
            super()._maybe_add_actors()

    def _set_trial_status(self, trial: Any, status: str) -> None:
        super()._set_trial_status(trial, status)
        if status == RUNNING:
            self.ours.checkpoints.start_clock(trial)
        if self.ours.cut is not None:
            self.ours.cut.append(trial)
        if self.ours.is_recording:
            self.ours.recorder.status_changed(trial)

    def _stop_experiment_if_needed(self) -> None:
        ours, was_searching = self.ours, not self._search_alg.is_finished()
        cut: list[Any] = []
        ours.cut = cut
        super()._stop_experiment_if_needed()
        ours.cut = None
        if self._fail_fast and self._has_errored:
            ours.cut_by_failure.update(cut)  # in the journal they stay unfinished
        elif cut or (was_searching and self._search_alg.is_finished()):
            reason = BY_BUDGET if stoppers.is_out_of_time(self._stopper) else BY_STOP_ALL
            ours.recorder.closed(reason)
            for trial in cut:
                ours.recorder.will_end(trial, reason)

    def _schedule_trial_train(self, trial: Any) -> None:
        if self.ours.is_stopping:
            self.ours.idle.add(trial)
        elif trial in self.ours.just_saved:
            self.ours.after_commit.append(trial)
        else:
            super()._schedule_trial_train(trial)

    def _process_trial_result(self, trial: Any, result: dict[str, Any]) -> Any:
        ours, tap = self.ours, self.ours.memory.tap
        is_row = "__duplicate__" not in result  # which only says that a function has returned
        was_done, had_tag, tap.was_asked = result.get("done"), "experiment_tag" in result, False
        if ours.realignment:
            with ours.contained("The history of a trial that keeps its own state may be wrong"):
                ours.realignment.see_result(trial, result)
        if is_row and result.get("iterations_since_restore") == 1:
            with ours.contained("The keys of the stopping rule are not checked"):
                ours.check_first_result(trial, flatten_dict(result) | {"trial_id": trial.trial_id})
            ours.is_stopping = ours.stop.is_requested
        decision = super()._process_trial_result(trial, result)
        if is_row:  # Tune adds the tag after its loggers have written the row
            row = {key: value for key, value in result.items() if had_tag or key != "experiment_tag"}
            ours.recorder.reported(trial, row, judged=tap.was_asked)
        if not tap.was_asked:
            ours.recorder.will_end(trial, BY_RULE if is_row and not was_done else BY_ITSELF)
        return decision

    def _checkpoint_trial_if_needed(self, trial: Any, force: bool = False) -> None:
        super()._checkpoint_trial_if_needed(trial, force=force)
        extras = self.ours.checkpoints
        with self.ours.contained("Trials get no checkpoints by the clock or on a signal"):
            is_wanted = self.ours.is_stopping or extras.is_due(trial)
            if (
                is_wanted
                and not trial.is_saving
                and trial.temporary_state.ray_actor
                and extras.can_save(trial)
            ):
                extras.saving_extra.add(trial.trial_id)
                self._schedule_trial_save(trial)

    def _process_trial_save(self, trial: Any, checkpoint_value: Any) -> None:
        extras = self.ours.checkpoints
        is_extra = trial.trial_id in extras.saving_extra
        extras.saving_extra.discard(trial.trial_id)
        if self.ours.realignment:
            self.ours.realignment.shift(trial, checkpoint_value.metrics)
        with extras.registering(trial, is_extra):
            super()._process_trial_save(trial, checkpoint_value)
        if checkpoint_value.checkpoint and self.ours.is_recording:
            extras.start_clock(trial)
            if is_extra:
                extras.add_extra(trial, relative_path(checkpoint_value.checkpoint))
            self.ours.recorder.saved(trial, checkpoint_value, is_extra)
            self.ours.just_saved.add(trial)

    def _trial_task_failure(self, trial: Any, exception: Exception) -> None:
        ours = self.ours
        is_death = isinstance(exception, RayActorError) or isinstance(
            getattr(exception, "cause", None), RayActorError
        )
        if is_death and time.monotonic() - ours.last_death > SIGNAL_GRACE_S:
            ours.stop.wait(SIGNAL_GRACE_S)
            ours.last_death = time.monotonic()
        if ours.stop.is_requested:  # it stays unfinished, and the searcher and the scheduler hear nothing
            ours.idle.add(trial)
        elif trial.trial_id in ours.checkpoints.saving_extra and isinstance(exception, RayTaskError):
            ours.checkpoints.give_up(trial, exception)
            trial.temporary_state.saving_to = None
            self._queue_decision(trial, self._cached_trial_decisions.pop(trial.trial_id, "CONTINUE"))
            self._maybe_execute_queued_decision(trial)
        else:
            ours.checkpoints.saving_extra.discard(trial.trial_id)
            ours.last_failure = exception
            if self._fail_fast == "RAISE":  # Tune leaves at once, and never marks the trial
                self._commit()
                ours.recorder.aborted(exception, trial)
            else:
                ours.recorder.failed(trial, exception)
            super()._trial_task_failure(trial, exception)

    def _schedule_trial_stop(self, trial: Any, exception: Exception | None = None) -> None:
        if exception is not None and exception is not self.ours.last_failure:  # such as a failed reuse
            self.ours.recorder.failed(trial, exception)
        super()._schedule_trial_stop(trial, exception=exception)


_OUR_OWN = ("add_resolved_trial", "_commit", "_finish_saves", "_is_awaited")
