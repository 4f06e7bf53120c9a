"""How far each trial has come, told without unpickling anything."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from tune_resume._plan.catalog import read_rows, trial_from_files
from tune_resume._plan.experiment import PAUSED, PENDING, SKIPPED, Point, Row, State, TrialState
from tune_resume._plan.reading import Survey, survey
from tune_resume._plan.tune_state import RayState, RayTrial
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import Folder
from tune_resume._record.lease import Holder
from tune_resume._record.paths import check_stays_inside

_ENDLESS = 10**9  # Tune's total for num_samples=-1 is beyond this
_RETURNS = ("env_runners/episode_return_mean", "episode_reward_mean")
_TUNES_OWN = frozenset(
    {"timestamp", "pid", "training_iteration", "iterations_since_restore", "episodes_total"}
)


@dataclass(frozen=True)
class Progress:
    found: Survey
    state: State  # the journal's, or an estimate from Tune's files
    driver: Holder | None  # if one is alive

    @classmethod
    def read(cls, experiment: Folder) -> Progress:
        # The lease first: a driver that ends meanwhile must not make its trials look interrupted.
        holder = Holder.read(experiment)
        driver = holder if holder and holder.seems_alive else None
        found = survey(experiment)
        return cls(found, _estimate(experiment, found.ray_state) if found.ray_state else found.state, driver)

    @property
    def latest(self) -> Attempt | None:
        return self.found.record.latest if self.found.record else None

    @property
    def is_verified(self) -> bool:
        """Tune keeps what ties a checkpoint to an iteration in a pickle."""
        return self.found.ray_state is None

    @property
    def trainable(self) -> str:
        return self.latest.trainable if self.latest else self._saved.trials[0].trainable

    @property
    def trials_to_create(self) -> int | None:
        """None if there is no end, or no record that would tell."""
        if self.state.closed:
            return 0
        if self.latest is None or self.latest.total_trials > _ENDLESS:
            return None
        return max(self.latest.total_trials - len(self.state.in_order()), 0)

    @property
    def creates_trials(self) -> bool:
        return self.latest is not None and self.trials_to_create != 0

    def condition_of(self, trial: TrialState) -> str:
        if trial.has_finished:
            return "finished"
        if trial.has_failed:
            return "failed"
        if trial.reason == SKIPPED:
            return "skipped"
        if trial.status == PAUSED:
            return "paused"
        if trial.status == PENDING and (self.driver or not trial.rows):
            return "pending"
        if self.latest is None:
            return "unfinished"  # without a lease, nothing tells whether it still runs
        return "running" if self.driver and trial.reason is None else "interrupted"

    def default_metric(self) -> str | None:
        """The experiment's own, or else RLlib's return, or else the first number that a trial reported."""
        if chosen := self.latest.metric if self.latest else self._saved.controller.get("_metric"):
            return str(chosen)
        result = next((trial.last_result for trial in self.state.trials.values() if trial.rows), {})
        own = (key for key in result if key not in _TUNES_OWN and not key.startswith("time_"))
        returns = [key for key in _RETURNS if key.partition("/")[0] in result]
        return next((key for key in (*returns, *own) if isinstance(_at(result, key), float | int)), None)

    @property
    def _saved(self) -> RayState:
        assert self.found.ray_state
        return self.found.ray_state


def number_at(result: Mapping[str, Any], key: str) -> float | None:
    """None for anything that cannot be ranked or drawn."""
    value = _at(result, key)
    with contextlib.suppress(OverflowError):
        if value is not None and math.isfinite(value):
            return value
    return None


def _at(result: Any, key: str) -> float | None:
    if not isinstance(result, dict):
        return None
    if key in result:
        return value if type(value := result[key]) in (int, float) else None
    head, _, rest = key.partition("/")
    return _at(result.get(head), rest) if rest else None


def _estimate(experiment: Folder, saved: RayState) -> State:
    with ThreadPoolExecutor(1 if experiment.is_local else 16) as pool:
        trials = list(pool.map(lambda trial: _estimate_trial(experiment, trial), saved.trials))
    for ordinal, trial in enumerate(sorted(trials, key=lambda trial: trial.folder or "~")):
        trial.ordinal = ordinal
    return State({trial.id: trial for trial in trials})


def _estimate_trial(experiment: Folder, saved: RayTrial) -> TrialState:
    name, folder = f"{saved.trainable}_{saved.id}", saved.folder or ""
    trial = TrialState(saved.id, name, folder, config=saved.config, status=saved.status, logs={})
    trial.points.append(Point(0, "", ""))
    if not folder:
        return trial
    check_stays_inside(folder)
    rows = read_rows(experiment / folder) or [saved.last_result] * bool(saved.iteration)
    trial.rows = {position: Row(0, row, judged=True) for position, row in enumerate(rows)}
    for serial, checkpoint in enumerate(trial_from_files(experiment / folder).checkpoints, 1):
        index, iteration = checkpoint.path.rpartition("_")[2], checkpoint.metrics.get("training_iteration", 0)
        trial.points.append(Point(serial, "", "", checkpoint.path, index=int(index), iteration=iteration))
    return trial
