"""The summary of an experiment. The fields are those of `tune-resume status --json`."""

import json
from collections import Counter
from dataclasses import dataclass, field, replace

from tune_resume._cli.reports.leftovers import leftovers_of
from tune_resume._cli.reports.time_left import experiment_time_left, trial_time_left
from tune_resume._common.nested import flattened
from tune_resume._common.wording import without_addresses
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.launches import other_experiments
from tune_resume._experiment.progress import Progress
from tune_resume._experiment.trial import TrialState
from tune_resume._experiment.trial_status import default_metric, sample_result, trial_status_of
from tune_resume._results.repeats import Repeat, repeats_of
from tune_resume.errors import did_you_mean


@dataclass(frozen=True)
class TrialOverview:
    """One line of the table of trials."""

    id: str
    state: str
    iteration: int
    checkpoint: str | None
    metric: float | None
    trend: list[float | None]  # the metric at evenly spaced results, from the first to the last
    repeats: list[Repeat]  # one for each resume that ran steps again
    reported_at: float | None  # the time of its last result, in seconds since 1970
    left_s: float | None  # if its stopping rule tells
    searched: dict[str, object] = field(default_factory=dict)  # `with_searched_values` fills it in


@dataclass(frozen=True)
class AttemptOverview:
    """One launch or resume."""

    number: int
    kind: str
    time: str
    host: str
    code: str
    changes: list[str]


@dataclass(frozen=True)
class LaunchOverview:
    """Another launch into the same folder."""

    number: int
    time: str
    state: str
    counts: dict[str, int]
    iteration: int  # the highest of its trials


@dataclass(frozen=True)
class Overview:
    """Everything that `status` shows of an experiment."""

    experiment: str
    state: str  # "running", "interrupted", "unfinished" (without a record), "failed" or "finished"
    recorded: bool
    driver: str | None
    trainable: str
    metric: str | None
    mode: str | None
    counts: dict[str, int]
    trials_to_create: int | None
    trials: list[TrialOverview]
    attempts: list[AttemptOverview]
    notes: list[str]
    forked_from: dict[str, object] | None
    loop: str | None  # the script, if it is a hand-written loop
    set_aside_bytes: int  # what `clean` would delete
    launch: int | None  # its number, if it is recorded
    other_launches: list[LaunchOverview]
    reported_at: float | None  # the last of its trials'
    left_s: float | None

    @property
    def is_fine(self) -> bool:
        """Whether the command exits with 0."""
        return "failed" not in self.counts

    def ranked(self) -> list[TrialOverview]:
        """Return the trials that have the metric, best first. Without a mode, highest first."""
        scored = (trial for trial in self.trials if trial.metric is not None)
        return sorted(scored, key=lambda trial: trial.metric or 0, reverse=self.mode != "min")


def overview_of(progress: Progress, metric: str | None = None) -> Overview:
    """Summarize an experiment by `metric`, or by the experiment's own metric."""
    experiment = progress.experiment
    last = experiment.latest
    metric = metric or default_metric(experiment)
    trials = [_trial(progress, trial, metric) for trial in experiment.in_order()]
    counts = Counter(trial.state for trial in trials)
    attempts = [
        AttemptOverview(item.number, item.kind, item.time, item.host, item.code, item.requested.changes)
        for item in experiment.record.attempts
    ]

    notes = list(experiment.notes)
    if metric and all(value is None for trial in trials for value in trial.trend):
        result = sample_result(experiment)
        if result:
            notes.append(f"No trial has reported a number for {metric!r}.{did_you_mean(metric, result)}")

    return Overview(
        experiment=str(experiment.folder),
        state=progress.state,
        recorded=last is not None,
        driver=str(progress.driver) if progress.driver else None,
        trainable=str(experiment.trainable),
        metric=metric,
        mode=(last.run.mode or None) if last and metric == last.run.metric else None,
        counts=counts,
        trials_to_create=progress.trials_to_create,
        trials=trials,
        attempts=attempts,
        notes=notes,
        forked_from={key: value for key, value in experiment.origin.items() if key != "launch"} or None,
        loop=experiment.loop or None,
        set_aside_bytes=sum(leftover.bytes for leftover in leftovers_of(progress.journaled)),
        launch=experiment.record.generation if last else None,
        other_launches=[_launch(other) for other in other_experiments(experiment.record)],
        reported_at=max(filter(None, (trial.reported_at for trial in trials)), default=None),
        left_s=experiment_time_left(progress, {trial.id: trial.left_s for trial in trials}),
    )


def with_searched_values(trials: list[TrialOverview], experiment: Experiment) -> list[TrialOverview]:
    """Add the values that the search has chosen. That reads more of each trial, so give only those to show.

    A searcher with a space of its own, PBT and a run without a record show only in values that differ.
    """
    configs = [flattened(experiment.trials[trial.id].config) for trial in trials]
    texts = [{key: without_addresses(repr(value)) for key, value in config.items()} for config in configs]
    declared = experiment.latest.run.searched if experiment.latest else []
    keys = dict.fromkeys(key for config in configs for key in config)
    differing = {key for key in keys if len({text.get(key) for text in texts}) > 1}
    inside = tuple(f"{path}/" for path in declared)
    shown = [key for key in keys if key in differing or f"{key}/".startswith(inside)]
    return [
        replace(trial, searched={key: _strict(config[key]) for key in shown if key in config})
        for trial, config in zip(trials, configs, strict=True)
    ]


def _strict(value: object) -> object:
    """Return a value with text in place of NaN and infinity, which strict JSON lacks."""
    return json.loads(json.dumps(value), parse_constant=str)


def _launch(experiment: Experiment) -> LaunchOverview:
    progress = Progress(experiment, experiment, None)
    trials = experiment.in_order()
    counts = Counter(map(progress.state_of, trials))
    return LaunchOverview(
        number=experiment.record.generation,
        time=experiment.record.attempts[0].time,
        state=progress.state,
        counts=counts,
        iteration=max((trial.iteration for trial in trials), default=0),
    )


def _trial(progress: Progress, trial: TrialState, metric: str | None) -> TrialOverview:
    status = trial_status_of(trial, metric)
    last = progress.experiment.latest
    return TrialOverview(
        id=str(trial.id),
        state=progress.state_of(trial),
        iteration=status.iteration,
        checkpoint=status.checkpoint,
        metric=status.trend[-1] if status.trend else None,
        trend=status.trend,
        repeats=repeats_of(trial),
        reported_at=status.reported_at,
        left_s=trial_time_left(trial, last.run.stop_limits if last else {}),
    )
