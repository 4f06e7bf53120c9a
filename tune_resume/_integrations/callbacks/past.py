"""What earlier attempts have reported to an experiment's callbacks."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tune_resume._common.containment import Containment
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.rows import Row
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray.protocols import Trial
from tune_resume._results.encoding import as_json, reported, without_config
from tune_resume._results.repeats import Difference, comparable, differences


class EarlierResults:
    """The trials that a resume brings, as callbacks need to know them. It is empty at a launch."""

    def __init__(self, experiment: Experiment, plans: Sequence[TrialPlan], contained: Containment) -> None:
        attempts = experiment.record.attempts
        self.plans = {plan.trial.id: plan for plan in plans}
        self.contained = contained
        self.is_launch = attempts[-1].kind == "launch"
        self.attempt_number = attempts[-1].number
        self.is_plain = attempts[-1].kind == "plain" and bool(attempts[-1].baseline)
        self.is_rllib = attempts[-1].run.rllib
        self.is_fork = bool(experiment.origin)
        self.uid = next(attempt.uid for attempt in attempts if attempt.uid)
        # An older release or plain Ray ran it first, and gave its runs no tags.
        self.began_untagged = not self.is_fork and not (attempts[0].uid and attempts[0].kind == "launch")
        self._known = experiment.trials
        self._first_runs = {plan.trial.id: _FirstRuns(plan.trial.with_cut) for plan in plans if plan.runs}

    def run_name(self, trial: Trial) -> str:
        """Return the name of a trial's run. It changes where the user has discarded the trial's history."""
        known = self._known.get(trial.trial_id)
        return f"{trial.trial_id}-{known.branch + 1}" if known and known.branch else trial.trial_id

    def is_branch(self, trial: Trial) -> bool:
        """Tell whether a trial was forked or taken back, and so is not expected to have an earlier run."""
        return self.is_fork or self.run_name(trial) != trial.trial_id

    def history(self, trial: Trial, after: float = 0) -> Iterator[dict[str, Any]]:
        """Yield the results that a trial keeps, from after an iteration on."""
        rows = self.plans[trial.trial_id].trial.history if trial.trial_id in self.plans else []
        if after:  # from the end, so that the earlier ones are not read
            rows = [*itertools.takewhile(lambda row: row.iteration > after, reversed(rows))][::-1]
        return (reported(row) for row in rows if row.iteration > after)

    def has_history(self, trial: Trial) -> bool:
        return trial.trial_id in self.plans and self.plans[trial.trial_id].trial.has_rows

    def has_run(self, trial: Trial) -> bool:
        """Tell whether an earlier attempt had a result of a trial, even if that is rolled back."""
        known = self._known.get(trial.trial_id)
        return bool(known and (known.has_rows or known.cut))

    def last_result(self, trial: Trial) -> dict[str, Any]:
        """Return the last result that a trial keeps, or an empty one."""
        return reported(self.plans[trial.trial_id].trial.last_row) if self.has_history(trial) else {}

    def has_reported(self, trial: Trial, metric: str) -> bool:
        """Tell whether a trial that this resume brings has had a metric, by its flat name, in any result."""
        if trial.trial_id not in self.plans:
            return False
        keys = {"training_iteration", *self.plans[trial.trial_id].trial.result_keys}
        return any(metric == key or metric.startswith(f"{key}/") for key in keys)

    def first_run(self, trial: Trial, result: Mapping[str, Any]) -> dict[str, Any]:
        """Return the result that the same step had before the interruption, or an empty one."""
        row = self._first_row(trial, result["training_iteration"])
        return reported(row) if row else {}

    def warn_if_changed(self, listener: str, trial: Trial, result: Mapping[str, Any]) -> None:
        """Say so if a step that is not passed to `listener` again has come out differently."""
        kept = f"{listener} keeps the first values of repeated steps"
        if self.is_plain:
            self.contained.warn_once(kept, f"{kept}. Only safe_restore() checks that they are the same.")
        if difference := self.difference(trial, result):
            self.contained.warn_once(
                kept, f"{kept}, but in trial {trial} {difference}. Its result.json has the new ones."
            )

    def difference(self, trial: Trial, result: Mapping[str, Any]) -> Difference | None:
        """Return the first metric in which a step differs from its first run, if it had one."""
        iteration = result["training_iteration"]
        row = self._first_row(trial, iteration)
        if not row:
            return None
        first = comparable(row.values, rllib=self.is_rllib)
        again = comparable(json.loads(as_json(without_config(result))), rllib=self.is_rllib)
        return next(iter(differences(iteration, first, again).values()), None)

    def _first_row(self, trial: Trial, iteration: int) -> Row | None:
        runs = self._first_runs.get(trial.trial_id)
        return runs.get(iteration) if runs else None


class _FirstRuns:
    """A trial's earlier rows by their iteration. Only as many of the newest are read as are asked for."""

    def __init__(self, rows: Mapping[int, Row]) -> None:
        self._unread = list(rows.values())
        self._read: dict[int, Row] = {}

    def get(self, iteration: int) -> Row | None:
        while self._unread and self._unread[-1].iteration >= iteration:
            row = self._unread.pop()
            self._read.setdefault(row.iteration, row)
        return self._read.get(iteration)
