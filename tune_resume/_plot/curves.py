"""Reads each trial's learning curve, with the steps that resumes have rolled back.

An `Experiment` forgets those steps, so the whole journal is read again here.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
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


@dataclass
class Curve:
    """All that is drawn of one trial."""

    trial: str
    line: list[Spot] = field(default_factory=list)
    checkpoints: list[Spot] = field(default_factory=list)
    interruptions: list[Spot] = field(default_factory=list)  # the last result before a kill, stop or failure
    repeated: list[list[Spot]] = field(default_factory=list)  # the first runs of steps that ran again
    abandoned: list[list[Spot]] = field(default_factory=list)  # steps that the user has gone back before


@dataclass
class _Follower:
    """Builds a trial's curve, event by event."""

    curve: Curve
    attempt: int = 0  # these two are those of its last result
    branch: int = 0
    is_running: bool = False
    spots: dict[int, Spot] = field(default_factory=dict)  # by their positions in the trial's history

    def add(self, trial: TrialState, event: events.ResultReported, attempt: int, metric: str) -> None:
        if attempt != self.attempt and not event.from_log:
            self.interrupt()
            self.roll_back(trial, event.position)
            self.attempt = attempt
        self.branch = trial.branch
        self.is_running = True
        if spot := _spot(event.values, metric):
            self.spots[event.position] = spot

    def interrupt(self) -> None:
        if self.is_running and self.spots:
            self.curve.interruptions.append(next(reversed(self.spots.values())))
        self.is_running = False

    def roll_back(self, trial: TrialState, position: int) -> None:
        """Move the spots from a position on into a line of their own, which begins at the one before."""
        gone = [self.spots.pop(later) for later in list(self.spots) if later >= position]
        if gone:
            lines = self.curve.repeated if trial.branch == self.branch else self.curve.abandoned
            lines.append([*list(self.spots.values())[-1:], *gone])


@dataclass
class _Replay(Experiment):
    """An experiment that shows each event to a `_Follower`."""

    shown: str = ""  # the metric
    followers: dict[str, _Follower] = field(default_factory=dict)

    def apply(self, happened: Iterable[events.Event], attempt: int) -> None:
        for event in happened:
            super().apply([event], attempt)
            if not isinstance(event, events.TrialEvent):
                continue
            trial = self.trials[event.trial]
            follower = self.followers.setdefault(trial.id, _Follower(Curve(trial.id)))
            if isinstance(event, events.ResultReported):
                follower.add(trial, event, attempt, self.shown)
                trial.rows[event.position].values = {}  # a long run's would fill the memory
            elif isinstance(event, events.TrialFailed):
                follower.interrupt()
            elif trial.has_finished:
                follower.is_running = False


def curves_of(progress: Progress, metric: str) -> list[Curve]:
    """Return the curve of each trial that has ever reported the metric."""
    experiment = progress.experiment
    curves = []
    replayed = {} if experiment.tune_state else dict(_replayed(progress, metric))
    for trial in experiment.in_order():
        curve = replayed.get(trial.id)
        if not curve:  # only Tune's files know it
            spots = (_spot(row.values, metric) for row in trial.history)
            curve = Curve(trial.id, list(filter(None, spots)))
        points = [point for point in trial.points if point.checkpoint]
        if not experiment.tune_state:
            points = [point for point in points if is_complete(point, experiment.files)]
        saved = {point.iteration for point in points}
        curve.checkpoints = [spot for spot in curve.line if spot.iteration in saved]
        if curve.line or curve.repeated or curve.abandoned:
            curves.append(curve)
    return curves


def _replayed(progress: Progress, metric: str) -> Iterator[tuple[str, Curve]]:
    record = progress.experiment.record
    replay = _Replay(record, shown=metric)
    replay.apply_entries(JournalReader(record), record.latest.number)
    replay.apply(progress.experiment.caught_up, record.latest.number)
    for trial in replay.in_order():
        follower = replay.followers[trial.id]
        if not progress.driver:
            follower.interrupt()
        follower.roll_back(trial, trial.next_position)
        follower.curve.line = [spot for _, spot in sorted(follower.spots.items())]
        yield trial.id, follower.curve


def _spot(result: dict[str, object], metric: str) -> Spot | None:
    value = number_at(result, metric)
    return None if value is None else Spot(int(number_at(result, "training_iteration") or 0), value)
