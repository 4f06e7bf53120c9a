"""The lines with which a resume says what it has restored."""

from collections import Counter

from tune_resume._checkpoints.state_files import carries_state
from tune_resume._common.wording import counted
from tune_resume._experiment.experiment import Experiment
from tune_resume._plan.plan import Plan

_OTHERS = {
    "start": "to start from the beginning",
    "finished": "finished",
    "failed": "failed",
    "skip": "skipped",
}


def announcement(experiment: Experiment, plan: Plan) -> list[str]:
    """Return a line on how many trials go on and from where, and one on what they go on with."""
    attempt = experiment.record.latest
    points = [trial.point for trial in plan.trials if trial.action == "resume"]
    actions = Counter[str](trial.action for trial in plan.trials)

    groups = []
    if points:
        first = min(point.iteration for point in points)
        last = max(point.iteration for point in points)
        where = f"iteration {first:,}" if first == last else f"iterations {first:,} to {last:,}"
        groups.append(f"{len(points):,} to go on from {where}")
    groups += [f"{actions[action]:,} {words}" for action, words in _OTHERS.items() if actions[action]]
    trials = f"{counted(len(plan.trials), 'trial')}: {', '.join(groups)}" if groups else "no trial so far"
    lines = [f"Resuming {experiment.folder}, attempt {attempt.number}. It has {trials}."]
    if not any(trial.runs for trial in plan.trials):
        return lines

    parts = []
    if names := sum(map(len, attempt.names.values())):
        parts.append(counted(names, "registered name"))
    if points:
        is_whole = all(carries_state(point.files) for point in points)
        parts.append(counted(len(points), "whole-state checkpoint" if is_whole else "checkpoint"))
    if experiment.snapshots and not experiment.origin:
        parts.append("the state of the search")
    if rows := sum(trial.point.rows for trial in plan.trials if trial.runs):
        parts.append(counted(rows, "earlier result"))
    code = f"The {attempt.code} code runs"
    return [*lines, f"{code}, with {', '.join(parts)}." if parts else f"{code}."]
