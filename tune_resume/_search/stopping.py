"""This module tells which trials a new stopping rule lets go on, and shows a stopper the earlier results."""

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
    """Tell whether `tune.run` takes this value as its `stop`."""
    if isinstance(stop, list):
        return all(isinstance(item, Stopper) for item in stop)
    return isinstance(stop, dict | Stopper) or (callable(stop) and FunctionStopper.is_valid_function(stop))


def stop_limits(stop: StopRule | None) -> dict[str, float]:
    """Return the positive, finite limits of a rule that is a dict."""
    limits = stop.items() if isinstance(stop, dict) else ()
    numeric = {str(key): float(limit) for key, limit in limits if isinstance(limit, numbers.Real)}
    return {key: limit for key, limit in numeric.items() if 0 < limit < math.inf}


def stopped_by(stop: StopRule, experiment: Experiment) -> set[str]:
    """Return the trials that the rule would have stopped by now."""
    if isinstance(stop, dict):
        stopped = set()
        for trial in experiment.trials.values():
            last = flatten_dict(reported(trial.last_row))
            if any(key in last and last[key] >= stop[key] for key in stop):
                stopped.add(trial.id)
        return stopped

    stopper = copy.deepcopy(stop)  # many count what they see
    if isinstance(stopper, list):
        stopper = CombinedStopper(*stopper)
    elif not isinstance(stopper, Stopper):
        stopper = FunctionStopper(stopper)
    verdicts = _replay(stopper, experiment, {})
    return {trial_id for trial_id, is_stopped in verdicts.items() if is_stopped}


def restore_stopper(stopper: Stopper, experiment: Experiment) -> None:
    """Show a new stopper the time and the rows so far. Tune's saved one has counted rolled-back rows too."""
    stoppers.spend_budget(stopper, experiment.elapsed_s - experiment.record.latest.budget_start_s)
    show_later_rows(stopper, experiment, {})


def show_later_rows(stopper: Stopper, experiment: Experiment, seen: Mapping[str, int]) -> None:
    """Show a stopper the rows after the iteration that it has `seen` of each trial, if it has memory."""
    if any(type(rule) is not FunctionStopper for rule in stoppers.rules_in(stopper)):
        _replay(stopper, experiment, seen)


def _replay(stopper: Stopper, experiment: Experiment, seen: Mapping[str, int]) -> dict[str, bool]:
    """Show a stopper the rows in the order of the journal, and return its last verdict on each trial."""
    rows = []
    for trial in experiment.trials.values():
        for row in trial.history:
            if trial.id not in seen or row.iteration > seen[trial.id]:
                rows.append((row, trial.id))
    rows.sort(key=lambda pair: pair[0].clock)
    shown = counted("Showing the stopping rule the results", rows)
    return {trial_id: bool(stopper(trial_id, reported(row) | {"done": False})) for row, trial_id in shown}
