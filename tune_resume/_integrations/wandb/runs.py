"""One W&B run for each trial, with the values of its result.json.

W&B uploads in the background, so a kill can leave a run without steps that no trial repeats. A resume
therefore offers each run its trial's whole history, and the actor that logs decides what to do with it.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ray.tune import Callback

from tune_resume._integrations.callbacks.past import EarlierResults
from tune_resume._integrations.callbacks.proxy import TrackerProxy
from tune_resume._integrations.callbacks.tracker_internals import (
    change_wandb_actor,
    tell_wandb_actor,
    wandb_uploading,
)
from tune_resume._integrations.wandb import actor
from tune_resume._ray.patches import patched
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR

_BRANCHING = ("resume_from", "fork_from")  # W&B refuses `resume` beside these
_MOST_AT_ONCE = 4  # each run that is completed takes three processes
_LOSS = "A trial's W&B run may start anew, or lack steps"


class WandbRuns(TrackerProxy):
    """The proxy of a `WandbLoggerCallback`."""

    def __init__(self, callback: Callback, past: EarlierResults, is_cut_short: Callable[[], bool]) -> None:
        super().__init__(callback, past, is_cut_short)
        self._offered: set[Trial] = set()  # the trials whose history has gone to their actors
        self._resumes = not past.is_launch and not any(map(callback.kwargs.get, _BRANCHING))
        if self._resumes:
            change_wandb_actor(callback, actor.resuming)

    def state_for_resume(self) -> list[str]:
        """Return the ids of the trials whose data may not have left the machine."""
        return [trial.trial_id for trial in wandb_uploading(self.callback)]

    def on_resume(self, saved: list[str] | None, trials: Mapping[str, Trial]) -> None:
        """Complete the runs of trials that had ended, and whose data had not left the machine."""
        self._trials = trials.values()
        if saved is None:
            return
        ended = [
            trials[trial_id]
            for trial_id, plan in self._past.plans.items()
            if trials[trial_id].is_finished() and (trial_id in saved or plan.logs)
        ]
        for first in range(0, len(ended), _MOST_AT_ONCE):
            for trial in ended[first : first + _MOST_AT_ONCE]:
                self._complete(trial)
            self.callback.on_experiment_end(trials=[])  # waits for the uploads

    def on_trial_start(self, trial: Trial, **info: object) -> None:
        with self._opening(trial):
            self.callback.on_trial_start(trial=trial, **info)

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **info: object) -> None:
        self._offer_history(trial)
        if self._resumes:
            with self._contained("W&B may show other values than result.json"):
                if self._past.difference(trial, result):
                    self._tell_actor(trial, actor.Differs(result["training_iteration"]))
        self.callback.on_trial_result(trial=trial, result=result, **info)

    def on_trial_complete(self, trial: Trial, **info: object) -> None:
        if self._close(trial):
            self.callback.on_trial_complete(trial=trial, **info)

    def on_trial_error(self, trial: Trial, **info: object) -> None:
        if self._close(trial):
            self.callback.on_trial_error(trial=trial, **info)

    def on_experiment_end(self, **info: object) -> None:
        """End the runs of trials that were cut off, for which the callback would wait half an hour."""
        with self._contained("The driver waits for the W&B runs of trials that were cut off"):
            while self._open:
                trial = self._open.pop()
                self._offer_history(trial)
                if self._resumes and self._is_cut_short():
                    self._tell_actor(trial, actor.GoesOn())
                self.callback.log_trial_end(trial)
        self.callback.on_experiment_end(**info)

    def _close(self, trial: Trial) -> bool:
        """Complete a trial's history, and return whether the callback is to be told of the trial's end."""
        is_skipped = self._is_skipped(trial)
        self._open.discard(trial)
        if is_skipped:
            with self._contained(_LOSS):
                self._complete(trial)
        else:
            self._offer_history(trial)
        return not is_skipped

    def _complete(self, trial: Trial) -> None:
        """Open the run of a trial that does not run, offer it the history, and end it."""
        if self._resumes and self._past.has_history(trial):
            trial.init_local_path()
            with self._opening(trial):
                self.callback.log_trial_start(trial)
            self._open.remove(trial)
            self._offer_history(trial)
            self.callback.log_trial_end(trial, failed=trial.status == ERROR)

    @contextlib.contextmanager
    def _opening(self, trial: Trial) -> Iterator[None]:
        """Make a run that a block starts go on from the trial's earlier one."""
        with contextlib.ExitStack() as changes:
            with self._contained(_LOSS):
                changes.enter_context(
                    patched(self.callback, "kwargs", functools.partial(self._init_arguments, trial))
                )
            yield
        self._open.add(trial)
        if self._resumes:
            with self._contained(_LOSS):
                self._tell_actor(trial, self._opening_of(trial))

    def _opening_of(self, trial: Trial) -> actor.Opening:
        return actor.Opening(
            attempt=self._past.attempt_number,
            must_exist=self._past.has_run(trial) and not self._past.is_branch(trial),
            has_history=trial not in self._offered and not self._past.is_plain,
            is_rllib=self._past.is_rllib,
        )

    def _tell_actor(self, trial: Trial, message: object) -> None:
        tell_wandb_actor(self.callback, trial, actor.OURS, message)

    def _offer_history(self, trial: Trial) -> None:
        """Log a trial's history once. Call it no sooner than the first result, which settles that history."""
        is_first = trial not in self._offered
        self._offered.add(trial)
        if is_first and self._resumes and self._past.has_history(trial):
            with self._contained(_LOSS), self._state_kept(self._trials):
                for result in self._past.history(trial):
                    self.callback.log_trial_result(0, trial, result)

    def _init_arguments(self, trial: Trial, given: dict[str, object]) -> dict[str, object]:
        """Return the arguments of `wandb.init`. A fork's trial has the id of its original."""
        if not self._resumes:
            return given
        name = self._past.run_name(trial)
        run_id = f"{name}-{self._past.uid[:8]}" if self._past.is_fork else name
        return {"id": run_id, **given, "resume": "allow"}
