"""Stopping rules and time budgets."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from ray.tune.stopper import CombinedStopper, FunctionStopper, NoopStopper, Stopper, TimeoutStopper
from ray.tune.utils import flatten_dict

from tune_resume._plan.experiment import State
from tune_resume._run import results as values


def is_rule(stop: Any) -> bool:
    if isinstance(stop, list):
        return all(isinstance(item, Stopper) for item in stop)
    return isinstance(stop, dict | Stopper) or (callable(stop) and FunctionStopper.is_valid_function(stop))


def stopped_by(stop: Any, state: State) -> set[str]:
    """The trials that the rule would have stopped by now."""
    if isinstance(stop, dict):
        results = (
            (trial.id, flatten_dict(values.reported(trial.last_row))) for trial in state.trials.values()
        )
        return {
            id_ for id_, result in results if any(k in result and result[k] >= v for k, v in stop.items())
        }
    stop = copy.deepcopy(stop)  # many count what they see
    if isinstance(stop, list):
        stop = CombinedStopper(*stop)
    verdicts = _replay(stop if isinstance(stop, Stopper) else FunctionStopper(stop), state)
    return {trial_id for trial_id, is_stopped in verdicts.items() if is_stopped}


def restore(stopper: Any, state: State, budget_used_s: float) -> None:
    """Tune's saved stopper has also counted the rows that are rolled back, so show a new one the rest."""
    for part in _parts(stopper):
        if isinstance(part, TimeoutStopper):
            part._budget -= budget_used_s
    if any(type(part) not in (NoopStopper, TimeoutStopper, FunctionStopper) for part in _parts(stopper)):
        _replay(stopper, state)


def is_out_of_time(stopper: Any) -> bool:
    return any(isinstance(part, TimeoutStopper) and part._budget <= 0 for part in _parts(stopper))


def without_budget(stopper: Any) -> tuple[list[Any], float | None]:
    """The rules in a controller's stopper, and what is left of its budget."""
    budgets = [part._budget for part in _parts(stopper) if isinstance(part, TimeoutStopper)]
    rules = [part for part in _parts(stopper) if not isinstance(part, TimeoutStopper | NoopStopper)]
    return rules, max(min(budgets), 1e-3) if budgets else None


def _parts(stopper: Any) -> Iterator[Any]:
    if isinstance(stopper, CombinedStopper):
        for part in stopper._stoppers:
            yield from _parts(part)
    else:
        yield stopper


def _replay(stopper: Any, state: State) -> dict[str, bool]:
    rows = [(row, trial.id) for trial in state.trials.values() for _, row in sorted(trial.rows.items())]
    rows.sort(key=lambda pair: pair[0].clock)
    return {id_: bool(stopper(id_, values.reported(row) | {"done": False})) for row, id_ in rows}


def is_absent(stopper: Any) -> bool:
    return all(isinstance(part, NoopStopper) for part in _parts(stopper))
