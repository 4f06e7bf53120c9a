"""One W&B run for each trial, with the values of its result.json.

W&B uploads in the background, so a kill can leave a run without steps that no trial repeats. A resume
therefore offers each run its trial's whole history, and the actor that logs decides what to do with it.
"""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from ray.tune import Callback

from tune_resume._integrations.callbacks import tracker_internals as trackers
from tune_resume._integrations.callbacks.past import Past
from tune_resume._integrations.callbacks.proxy import StandIn
from tune_resume._integrations.wandb import actor as wandb_actor
from tune_resume._ray.patches import patched
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR

_BRANCHING = ("resume_from", "fork_from")  # W&B refuses `resume` beside these
_MOST_AT_ONCE = 4  # each run that is completed takes three processes
_LOSS = "A trial's W&B run may start anew, or lack steps"


class WandbRuns(StandIn):
    """Stands in for a `WandbLoggerCallback`. `is_cut_short` tells whether unfinished trials will go on."""

    def __init__(self, callback: Callback, past: Past, is_cut_short: Callable[[], bool]) -> None:
        super().__init__(callback, past)
        self._is_cut_short = is_cut_short
        self._open: set[Trial] = set()
        self._offered: set[Trial] = set()  # their history
        self._trials: Iterable[Trial] = ()  # the resume's
        self._resumes = not past.is_launch and not any(map(callback.kwargs.get, _BRANCHING))
        if self._resumes:
            trackers.change_wandb_actor(callback, wandb_actor.resuming)

    def remembered(self) -> list[str]:
        return [trial.trial_id for trial in trackers.wandb_uploading(self.callback)]

    def go_on(self, remembered: list[str] | None, trials: Mapping[str, Trial]) -> None:
        """Complete the runs of trials that had ended, and whose data had not left the machine."""
        self._trials = trials.values()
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
        self._offer_history(trial)
        if self._resumes:
            with self._past.contained("W&B may show other values than result.json"):
                if self._past.difference(trial, result):
                    self._tell_actor(trial, wandb_actor.Differs(result["training_iteration"]))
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
                trial = self._open.pop()
                self._offer_history(trial)
                if self._resumes and self._is_cut_short():
                    self._tell_actor(trial, wandb_actor.GoesOn())
                self.callback.log_trial_end(trial)
        self.callback.on_experiment_end(**info)

    def _close(self, trial: Trial) -> bool:
        """Return whether the callback must hear of a trial's end. It would fail over a skipped one."""
        is_skipped = trial not in self._open and trial.trial_id in self._past.plans
        self._open.discard(trial)
        if is_skipped:
            with self._past.contained(_LOSS):
                self._complete(trial)
        else:
            self._offer_history(trial)
        return not is_skipped

    def _complete(self, trial: Trial) -> None:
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
            with self._past.contained(_LOSS):
                changes.enter_context(patched(self.callback, "kwargs", functools.partial(self._init, trial)))
            yield
        self._open.add(trial)
        if self._resumes:
            with self._past.contained(_LOSS):
                self._tell_actor(trial, self._opening_of(trial))

    def _opening_of(self, trial: Trial) -> wandb_actor.Opening:
        is_branch = self._past.is_fork or self._past.run_name(trial.trial_id) != trial.trial_id
        return wandb_actor.Opening(
            attempt=self._past.attempt_number,
            must_exist=self._past.has_run(trial) and not is_branch,
            has_history=trial not in self._offered and not self._past.is_plain,
            is_rllib=self._past.is_rllib,
        )

    def _tell_actor(self, trial: Trial, news: object) -> None:
        trackers.tell_wandb_actor(self.callback, trial, wandb_actor.OURS, news)

    def _offer_history(self, trial: Trial) -> None:
        """Do so once, and not before the trial's first result, which shows where it has gone on from."""
        is_first = trial not in self._offered
        self._offered.add(trial)
        if is_first and self._resumes and self._past.has_history(trial):
            with self._past.contained(_LOSS), self._state_kept(self._trials):
                for result in self._past.history(trial):
                    self.callback.log_trial_result(0, trial, result)

    def _init(self, trial: Trial, given: dict[str, object]) -> dict[str, object]:
        """Return the arguments of `wandb.init`. A fork's trial has the id of its original."""
        if not self._resumes:
            return given
        name = self._past.run_name(trial.trial_id)
        run_id = f"{name}-{self._past.uid[:8]}" if self._past.is_fork else name
        return {"id": run_id, **given, "resume": "allow"}
