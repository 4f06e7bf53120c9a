"""One W&B run for each trial.

W&B uploads in the background, so a kill can leave a run without steps that no trial repeats. A resume
therefore offers each run its trial's whole history, and the actor that logs drops what the run has.
"""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from ray.tune import Callback

from tune_resume._ray import trackers
from tune_resume._ray.patches import patched
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR
from tune_resume._run.callbacks.past import Past
from tune_resume._run.callbacks.stand_in import StandIn

_BRANCHING = ("resume_from", "fork_from")  # W&B refuses `resume` beside these
_MOST_AT_ONCE = 4  # each run that is completed takes three processes
_LOSS = "A trial's W&B run may start anew, or lack steps"


class WandbRuns(StandIn):
    """Stands in for a `WandbLoggerCallback`."""

    def __init__(self, callback: Callback, past: Past) -> None:
        super().__init__(callback, past)
        self._open: set[Trial] = set()
        self._resumes = not past.is_launch and not any(map(callback.kwargs.get, _BRANCHING))
        if self._resumes:
            trackers.change_wandb_actor(callback, _dropping_logged_steps)

    def remembered(self) -> list[str]:
        return [trial.trial_id for trial in trackers.wandb_uploading(self.callback)]

    def go_on(self, remembered: list[str] | None, trials: Mapping[str, Trial]) -> None:
        """Complete the runs of trials that had ended, and whose data had not left the machine."""
        if remembered is None:
            return
        plans = (plan for plan in self._past.plans.values() if trials[plan.trial.id].is_finished())
        ended = [trials[p.trial.id] for p in plans if p.trial.id in remembered or p.logs]
        for first in range(0, len(ended), _MOST_AT_ONCE):
            for trial in ended[first : first + _MOST_AT_ONCE]:
                self._complete(trial)
            self.callback.on_experiment_end(trials=[])  # waits for the uploads

    def on_trial_start(self, trial: Trial, **info: object) -> None:
        with self._opening(trial):
            self.callback.on_trial_start(trial=trial, **info)

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **info: object) -> None:
        if self._resumes:
            with self._past.contained("Nothing says whether W&B has other values than result.json"):
                if self.callback.kwargs.get("mode", os.environ.get("WANDB_MODE", "online")) == "online":
                    self._past.warn_if_changed("W&B", trial, result)
        self.callback.on_trial_result(trial=trial, result=result, **info)

    def on_trial_complete(self, trial: Trial, **info: object) -> None:
        if self._close(trial):
            self.callback.on_trial_complete(trial=trial, **info)

    def on_trial_error(self, trial: Trial, **info: object) -> None:
        if self._close(trial):
            self.callback.on_trial_error(trial=trial, **info)

    def on_experiment_end(self, **info: object) -> None:
        """End the runs of trials that were cut off, for which the callback would wait half an hour."""
        with self._past.contained("The driver waits for the W&B runs of trials that were cut off"):
            while self._open:
                self.callback.log_trial_end(self._open.pop())
        self.callback.on_experiment_end(**info)

    def _close(self, trial: Trial) -> bool:
        """Return whether the callback must hear of a trial's end. It would fail over a skipped one."""
        is_skipped = trial not in self._open and trial.trial_id in self._past.plans
        self._open.discard(trial)
        if is_skipped:
            with self._past.contained(_LOSS):
                self._complete(trial)
        return not is_skipped

    def _complete(self, trial: Trial) -> None:
        if self._resumes and next(self._past.history(trial), None):
            trial.init_local_path()
            with self._opening(trial):
                self.callback.log_trial_start(trial)
            self._open.remove(trial)
            self.callback.log_trial_end(trial, failed=trial.status == ERROR)

    @contextlib.contextmanager
    def _opening(self, trial: Trial) -> Iterator[None]:
        """Make a run that a block starts go on from the trial's earlier one."""
        with contextlib.ExitStack() as changes:
            with self._past.contained(_LOSS):
                changes.enter_context(patched(self.callback, "kwargs", functools.partial(self._init, trial)))
            yield
        if trial not in self._open:
            self._open.add(trial)
            with self._past.contained(_LOSS):
                for result in self._past.history(trial) if self._resumes else ():
                    self.callback.log_trial_result(0, trial, result)

    def _init(self, trial: Trial, given: dict[str, object]) -> dict[str, object]:
        """Return the arguments of `wandb.init`. A fork's trial has the id of its original."""
        if not self._resumes:
            return given
        name = self._past.run_name(trial.trial_id)
        run_id = f"{name}-{self._past.uid[:8]}" if self._past.is_fork else name
        return {"id": run_id, **given, "resume": "allow"}


def _dropping_logged_steps(actor: Any) -> type:
    def run(self: Any) -> None:
        self.queue = _NewSteps(self.queue)
        actor.run(self)

    return type(actor.__name__, (actor,), {"run": run})


class _NewSteps:
    """A logging actor's queue, without the results that its run had when W&B resumed it."""

    def __init__(self, queue: Any) -> None:
        self._source = queue
        self._last: int | None = None

    def get(self) -> tuple[object, object]:
        if self._last is None:  # the run is open by now, and its summary is still the server's
            summary = sys.modules["wandb"].run.summary
            self._last = summary.get("training_iteration", summary.get("_step", -1) + 1)
        while True:
            kind, content = self._source.get()
            if not isinstance(content, dict):
                return kind, content
            if content.get("training_iteration", math.inf) > self._last:
                self._last = 0  # an earlier step is news from now on, as under PBT
                return kind, content
