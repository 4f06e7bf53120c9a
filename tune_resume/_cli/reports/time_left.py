"""Estimates how long an experiment has yet to run, from its stopping rule and the pace of its last steps."""

from collections.abc import Mapping
from itertools import pairwise
from statistics import mean

from tune_resume._common.ray_metrics import COUNTERS
from tune_resume._experiment.progress import Progress
from tune_resume._experiment.trial import TrialState
from tune_resume._experiment.trial_status import number_at

_STEPS = 10  # that set the pace
_CLOCK = "time_total_s"


def trial_time_left(trial: TrialState, limits: Mapping[str, float]) -> float | None:
    """Return the seconds until an unfinished trial reaches the first of the limits on its counters."""
    if not limits or trial.has_finished or trial.has_failed or not trial.has_rows:
        return None
    end = trial.next_position
    rows = [
        trial.rows[position].values for position in range(end - _STEPS - 1, end) if position in trial.rows
    ]
    estimates = (_time_to(limit, key, rows) for key, limit in limits.items())
    return min((seconds for seconds in estimates if seconds is not None), default=None)


def _time_to(limit: float, key: str, rows: list[dict[str, object]]) -> float | None:
    pairs = [(number_at(row, _CLOCK), number_at(row, key)) for row in rows]
    points = [(time, value) for time, value in pairs if time is not None and value is not None]
    values = [value for _, value in points]
    if key in COUNTERS and len(points) == 1:
        points.insert(0, (0, 0))
    elif key not in COUNTERS and not _is_counting(values):
        return None
    if not points or points[-1][1] <= points[0][1]:
        return None
    (first_time, first), (last_time, last) = points[0], points[-1]
    return max((limit - last) * (last_time - first_time) / (last - first), 0)


def _is_counting(values: list[float]) -> bool:
    """Tell steps and epochs from a reward, of which nobody knows when it reaches its limit."""
    is_rising = all(earlier < later for earlier, later in pairwise(values))
    return len(values) > 2 and is_rising and all(value == int(value) for value in values)


def experiment_time_left(progress: Progress, left: Mapping[str, float | None]) -> float | None:
    """Return the seconds until the trials or the time budget end. `left` has each trial's own."""
    last = progress.experiment.latest
    if not last or progress.state not in ("running", "interrupted"):
        return None
    estimates = []
    if last.run.time_budget_s:
        spent_s = progress.experiment.elapsed_s - last.budget_start_s
        estimates.append(max(last.run.time_budget_s - spent_s, 0))

    trials = progress.experiment.trials
    known = {trial_id: seconds for trial_id, seconds in left.items() if seconds is not None}
    if known and progress.trials_to_create is not None:
        states = [progress.state_of(trials[trial_id]) for trial_id in left]
        unfinished = sum(state not in ("finished", "failed") for state in states)
        at_once = sum(state in ("running", "interrupted") for state in states) or 1
        spent = {trial_id: number_at(trials[trial_id].last_row.values, _CLOCK) or 0 for trial_id in known}
        whole_s = mean(spent[trial_id] + seconds for trial_id, seconds in known.items())
        work_s = sum(known.values()) + whole_s * (unfinished - len(known) + progress.trials_to_create)
        estimates.append(max(*known.values(), work_s / at_once))
    return min(estimates, default=None)
