"""Finds the experiments in a folder, at any depth, and prints a line for each."""

import os
from collections.abc import Iterator

from tune_resume._cli.common import error_fields, reading
from tune_resume._cli.reports.overview import Overview, overview_of
from tune_resume._cli.screen import Screen, print_json, short_number, short_time, time_left, time_since
from tune_resume._cli.views.experiment import trial_counts
from tune_resume._experiment.locate import is_experiment
from tune_resume._experiment.progress import Progress
from tune_resume._record.folder import Folder
from tune_resume.errors import ResumeError

Outcome = Overview | ResumeError  # of reading one experiment among many


def read_experiments(root: Folder, metric: str | None) -> dict[str, Outcome]:
    """Read the experiments, by their relative paths. A damaged one gives its error, and hides no other."""
    return dict(_outcomes_in(root, "", metric, {os.path.realpath(root.root)}))


def _outcomes_in(
    parent: Folder, prefix: str, metric: str | None, searched: set[str]
) -> Iterator[tuple[str, Outcome]]:
    for name in parent.names():
        folder = parent / name
        place = os.path.realpath(folder.root) if folder.is_local else folder.root
        try:
            with reading(str(folder)):
                if is_experiment(folder):
                    yield prefix + name, overview_of(Progress.read(folder, verify=False), metric)
                elif place not in searched and not name.startswith("."):  # a link may lead back
                    searched.add(place)
                    yield from _outcomes_in(folder, f"{prefix}{name}/", metric, searched)
        except ResumeError as error:
            if not isinstance(error.__cause__, PermissionError):  # such as lost+found
                yield prefix + name, error


def is_unfinished(outcome: Outcome) -> bool:
    """Tell whether an experiment has trials left to run, or may have."""
    return isinstance(outcome, ResumeError) or outcome.state not in ("finished", "failed")


def show_experiments(root: Folder, outcomes: dict[str, Outcome], as_json: bool) -> None:
    if as_json:
        print_json({"experiments": [_fields(root / name, outcome) for name, outcome in outcomes.items()]})
    elif not outcomes:
        Screen().say(f"No experiment in {root} is unfinished.")
    else:
        rows = [_experiment_row(name, outcome) for name, outcome in outcomes.items()]
        Screen().table(("experiment", "state", "trials", "best", "last attempt", "reported", "left"), rows)


def _fields(experiment: Folder, outcome: Outcome) -> dict[str, object]:
    if isinstance(outcome, ResumeError):
        return {"experiment": str(experiment), "state": "unreadable", **error_fields(outcome)}
    return {name: value for name, value in vars(outcome).items() if name != "trials"}


def _experiment_row(name: str, outcome: Outcome) -> tuple[object, ...]:
    if isinstance(outcome, ResumeError):
        return name, "unreadable", "doctor tells why", None, None, None, None
    ranked = outcome.ranked()
    best = None
    if ranked and (outcome.mode or len(outcome.trials) == 1):
        best = f"{outcome.metric} {short_number(ranked[0].metric)}"
    began = short_time(outcome.attempts[-1].time) if outcome.attempts else "no record"
    times = began, time_since(outcome.reported_at), time_left(outcome.left_s)
    return name, outcome.state, trial_counts(outcome), best, *times
