"""Reads each trial's learning curve, with the steps that resumes have rolled back.

An `Experiment` forgets those steps, so the whole journal is read again here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple

from tune_resume._checkpoints.inspection import is_complete
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.progress import Progress
from tune_resume._experiment.trial import TrialState
from tune_resume._experiment.trial_status import number_at
from tune_resume._record import events
from tune_resume._record.entries import JournalReader


class Spot(NamedTuple):
    """A result that has a number for the metric."""

    iteration: int
    value: float


@dataclass(frozen=True)
class Curve:
    """All that is drawn of one trial."""

    trial: str
    line: list[Spot]
    checkpoints: list[Spot]
    interruptions: list[Spot]  # the last result before a kill, a stop or a failure
    repeated: list[list[Spot]]  # the first runs of steps that ran again
    abandoned: list[list[Spot]]  # the steps after a checkpoint that the user went back to


@dataclass
class _Stretch:
    """The results that a trial has reported without a break."""

    attempt: int
    branch: int
    start: list[Spot]  # the result that it went on from, if any
    spots: dict[int, Spot] = field(default_factory=dict)  # by their places in the journal
    has_failed: bool = False
    has_finished: bool = False


@dataclass
class _Replay(Experiment):
    """An experiment that keeps every result as the journal is applied to it."""

    shown: str = ""  # the metric
    stretches: dict[str, list[_Stretch]] = field(default_factory=lambda: defaultdict(list))

    def apply(self, happened: Iterable[events.Event], attempt: int) -> None:
        for event in happened:
            super().apply([event], attempt)
            match event:
                case events.ResultReported():
                    self._add(self.trials[event.trial], event, attempt)
                case events.TrialFailed() if self.stretches[event.trial]:
                    self.stretches[event.trial][-1].has_failed = True
                case events.StatusChanged() if self.stretches[event.trial]:
                    self.stretches[event.trial][-1].has_finished |= self.trials[event.trial].has_finished

    def _add(self, trial: TrialState, event: events.ResultReported, attempt: int) -> None:
        stretches = self.stretches[trial.id]
        last = stretches[-1] if stretches else None
        if not last or last.has_failed or (last.attempt != attempt and not event.from_log):
            before = trial.rows.get(event.position - 1)
            start = list(_spots([before.values], self.shown)) if before else []
            stretches.append(_Stretch(attempt, trial.branch, start))
        for spot in _spots([event.values], self.shown):
            stretches[-1].spots[self.clock] = spot

        # Of a long run's rows, only what is drawn stays in memory.
        kept = {"training_iteration": event.values.get("training_iteration", 0)}
        trial.rows[event.position].values = kept | {self.shown: number_at(event.values, self.shown)}


def curves_of(progress: Progress, metric: str) -> list[Curve]:
    """Return the curve of each trial that has ever reported the metric."""
    experiment = progress.experiment
    replay = _Replay(experiment.record, shown=metric)
    if not experiment.tune_state:
        replay.apply_entries(JournalReader(experiment.record), experiment.record.latest.number)
        replay.apply(experiment.caught_up, experiment.record.latest.number)

    curves = []
    for known in experiment.in_order():
        trial = replay.trials.get(known.id, known)
        line = list(_spots((row.values for row in trial.history), metric))
        stretches = [stretch for stretch in replay.stretches[trial.id] if stretch.spots]
        saved = [
            point for point in known.points if experiment.tune_state or is_complete(point, experiment.files)
        ]
        by_iteration = {spot.iteration: spot for spot in line}
        iterations = dict.fromkeys(point.iteration for point in saved if point.checkpoint)
        curve = Curve(
            trial.id,
            line,
            checkpoints=[by_iteration[iteration] for iteration in iterations if iteration in by_iteration],
            interruptions=list(_interruptions(stretches, progress.state_of(known))),
            repeated=_rolled_back([item for item in stretches if item.branch == trial.branch], trial),
            abandoned=_rolled_back([item for item in stretches if item.branch != trial.branch], trial),
        )
        if line or stretches:
            curves.append(curve)
    return curves


def _interruptions(stretches: list[_Stretch], state: str) -> Iterator[Spot]:
    for stretch, following in zip_longest(stretches, stretches[1:]):
        is_cut = following or stretch.has_failed or state == "interrupted"
        if is_cut and not stretch.has_finished:
            yield [*stretch.spots.values()][-1]


def _rolled_back(stretches: list[_Stretch], trial: TrialState) -> list[list[Spot]]:
    """Return the end of each stretch that is no longer in the trial's history, from where it leaves that."""
    standing = {row.place for row in trial.rows.values()}
    lines = []
    for stretch in stretches:
        kept = [*stretch.start, *(spot for place, spot in stretch.spots.items() if place in standing)]
        if gone := [spot for place, spot in stretch.spots.items() if place not in standing]:
            lines.append([*kept[-1:], *gone])
    return lines


def _spots(results: Iterable[dict[str, object]], metric: str) -> Iterator[Spot]:
    for result in results:
        value = number_at(result, metric)
        if value is not None:
            yield Spot(int(number_at(result, "training_iteration") or 0), value)
