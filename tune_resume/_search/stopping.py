"""Stopping rules at a resume: which trials a new rule lets go on, and what a rule has seen so far."""

import copy
import math
import numbers
from collections.abc import Callable, Mapping, Sequence

from ray.tune.stopper import CombinedStopper, FunctionStopper, Stopper
from ray.tune.utils import flatten_dict

from tune_resume._common.progress import counted
from tune_resume._experiment.experiment import Experiment
from tune_resume._ray import stoppers
from tune_resume._results.encoding import reported

StopRule = Mapping[str, float] | Callable[..., bool] | Sequence[Callable[..., bool]]


def is_rule(stop: object) -> bool:
    if isinstance(stop, list):
        return all(isinstance(item, Stopper) for item in stop)
    return isinstance(stop, dict | Stopper) or (callable(stop) and FunctionStopper.is_valid_function(stop))


def iteration_limit(stop: StopRule | None) -> int:
    """Return the iteration at which a rule stops trials, or 0 if it names none."""
    limit = stop.get("training_iteration") if isinstance(stop, dict) else None
    return int(float(limit)) if isinstance(limit, numbers.Real) and 0 < float(limit) < math.inf else 0


def stopped_by(stop: StopRule, experiment: Experiment) -> set[str]:
    """Return the trials that the rule would have stopped by now."""
    if isinstance(stop, dict):
        results = ((t.id, flatten_dict(reported(t.last_row))) for t in experiment.trials.values())
        return {id_ for id_, last in results if any(key in last and last[key] >= stop[key] for key in stop)}
    stop = copy.deepcopy(stop)  # many count what they see
    stopper = CombinedStopper(*stop) if isinstance(stop, list) else stop
    verdicts = _replay(stopper if isinstance(stopper, Stopper) else FunctionStopper(stopper), experiment, {})
    return {trial_id for trial_id, is_stopped in verdicts.items() if is_stopped}


def restore_stopper(stopper: Stopper, experiment: Experiment) -> None:
    """Show a new stopper the time and the rows so far. Tune's saved one has counted rolled-back rows too."""
    stoppers.spend_budget(stopper, experiment.elapsed_s - experiment.record.latest.budget_start_s)
    show_later_rows(stopper, experiment, {})


def show_later_rows(stopper: Stopper, experiment: Experiment, seen: Mapping[str, int]) -> None:
    """Show a stopper that remembers the rows after the iteration that it has `seen` of each trial."""
    if any(type(rule) is not FunctionStopper for rule in stoppers.rules_in(stopper)):
        _replay(stopper, experiment, seen)


def _replay(stopper: Stopper, experiment: Experiment, seen: Mapping[str, int]) -> dict[str, bool]:
    rows = [
        (row, trial.id)
        for trial in experiment.trials.values()
        for row in trial.history
        if trial.id not in seen or row.iteration > seen[trial.id]
    ]
    rows.sort(key=lambda pair: pair[0].clock)
    shown = counted("Showing the stopping rule the results", rows)
    return {id_: bool(stopper(id_, reported(row) | {"done": False})) for row, id_ in shown}
