"""`TrialState` holds what results from applying a trial's events in order.

A summary stores its fields by their names, and a summary from before a change to those is passed over.
"""

from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tune_resume._experiment.rows import Row
from tune_resume._record import events
from tune_resume._record.events import ERROR, PAUSED, PENDING, RUNNING, TERMINATED, Point

_WHOLE_EXPERIMENT = (events.BY_STOP_ALL, events.BY_BUDGET)


class TrialStatus(NamedTuple):
    """What `status` shows of a trial's rows and points."""

    iteration: int
    checkpoint: str | None
    has_rows: bool
    metric: str | None
    trend: list[float | None]  # the metric at evenly spaced results, from the first to the last
    reported_at: float | None  # the time of its last result


def precedes_reseeding(result: Mapping[str, object]) -> bool:
    """Tell whether this is a function's first result, with a checkpoint from before the reseeding."""
    return bool(result.get("checkpoint_dir_name")) and result.get("iterations_since_restore") == 1


@dataclass(slots=True)
class TrialState:
    """What is known of a trial. `created`, `ended` and `told` are readings of the experiment's clock."""

    id: str
    name: str = ""
    folder: str = ""
    ordinal: int = 0
    bracket: int | None = None  # ASHA's
    config: dict[str, Any] = field(default_factory=dict)  # as JSON
    status: str = PENDING
    reason: str | None = None
    created: int = 0
    ended: int = 0
    told: int = 0  # when the searcher was told that it had ended, which happens once
    was_told_as_failed: bool = False
    points: list[Point] = field(default_factory=list)
    rows: MutableMapping[int, Row] = field(default_factory=dict)  # by position; damage leaves holes
    undone: list[Row] = field(default_factory=list)  # rolled back while the trial was unfinished
    failures: list[tuple[int, events.TrialFailed]] = field(default_factory=list)  # each with its attempt
    failed_since_checkpoint: bool = False  # through its own fault, whether or not it was retried
    logs: dict[str, int] | None = None  # the sizes of its log files when it ended
    log_checksums: dict[str, int] = field(default_factory=dict)  # their CRC-32s
    staged: list[str] = field(default_factory=list)  # the files that callbacks write beside its logs
    pickled_result: str | None = None
    is_paused: bool = False  # also after a stop of the whole experiment, as its scheduler still thinks so
    cut: dict[int, Row] = field(default_factory=dict)  # rolled back, until it reports again
    repeats: dict[int, events.StepRepeated] = field(default_factory=dict)  # the last of each attempt
    exact_metrics: dict[int, str] = field(default_factory=dict)  # by the serial of a point that has its own
    highest_index: int = -1  # of the checkpoint folders that were ever journaled
    branch: int = 0  # how often the user has discarded its checkpoints, by going back or starting it again
    seed: str = ""  # of new randomness that the user asked for, until a checkpoint has that
    checksums: dict[str, dict[str, int]] = field(default_factory=dict)  # checkpoint -> file -> CRC-32
    savers: dict[str, int] = field(default_factory=dict)  # checkpoint -> the attempt that wrote it
    result_keys: set[str] = field(default_factory=set)  # at the top of any of its results
    log_ends: dict[str, tuple[int, int]] = field(default_factory=dict)  # log -> its first row, its size
    log_marks: events.LogMarks = field(default_factory=dict)  # the last of each log
    was_rewound: bool = False
    cached_status: TrialStatus | None = None  # from a summary, until the trial changes

    @property
    def is_whole_enough(self) -> bool:
        """Whether damage has left enough of the trial to rebuild it."""
        return bool(self.cached_status or self.points)

    @property
    def has_rows(self) -> bool:
        return self.cached_status.has_rows if self.cached_status else bool(self.rows)

    @property
    def history(self) -> list[Row]:
        """Its rows, in order."""
        return [row for _, row in sorted(self.rows.items())]

    @property
    def with_cut(self) -> dict[int, Row]:
        """Its rows, and those that are rolled back, in order."""
        return dict(sorted({**self.rows, **self.cut}.items()))

    @property
    def last_row(self) -> Row:
        """Its newest row, or else an empty one."""
        return self.rows[max(self.rows)] if self.rows else Row(0, {}, False)

    @property
    def next_position(self) -> int:
        """The position after that of its newest row."""
        return max(self.rows, default=-1) + 1

    @property
    def missing_rows(self) -> int:
        """How many rows damage has cost its history."""
        at_last_point = self.points[-1].rows if self.points else 0
        return max(self.next_position, at_last_point) - len(self.rows)

    @property
    def iteration(self) -> int:
        return self.cached_status.iteration if self.cached_status else self.last_row.iteration

    @property
    def has_failed(self) -> bool:
        """Whether it ended in an error through its own fault."""
        return self.status == ERROR and self.reason != events.NODE_LOST

    @property
    def has_finished(self) -> bool:
        return self.status == TERMINATED and self.reason != events.SKIPPED

    @property
    def was_concluded(self) -> bool:
        """Whether the search heard of its end, which it does not when a whole experiment is stopped."""
        return self.status in (TERMINATED, ERROR) and self.reason not in _WHOLE_EXPERIMENT

    def row_at(self, point: Point) -> Row:
        """Return the metrics of a point's checkpoint."""
        if point.metrics is not None:
            return Row(0, point.metrics, False, self.exact_metrics.get(point.serial))
        return self.rows.get(point.rows - 1) or Row(0, {"training_iteration": point.iteration}, False)

    def point_numbered(self, serial: int) -> Point | None:
        return next((point for point in self.points if point.serial == serial), None)

    def ends_at(self, point: Point) -> bool:
        """Tell whether the trial has nothing left to do at a point, so that a step would be one too many."""
        is_last = point.checkpoint == self.points[-1].checkpoint and point.rows >= self.next_position
        return is_last and self.has_finished and self.was_concluded

    def go_back(self, point: Point, seed: str) -> None:
        """Go back on purpose. Only a `seed` keeps the same steps from being taken again."""
        if not self.ends_at(point):
            if point.checkpoint != self.points[-1].checkpoint:
                self.branch += 1
            self._rewind(point)
        self.failed_since_checkpoint = False
        self.seed = seed

    def apply(self, event: events.TrialEvent, clock: int, attempt: int) -> None:
        """Take in one of this trial's events."""
        self.cached_status = None
        match event:
            case events.ResultReported():
                self._add_row(event, clock)
            case events.PointReached():
                self._add_point(event, attempt)
            case events.StatusChanged():
                self._set_status(event, clock)
            case events.LogsWritten():
                self.logs = event.sizes
                self.log_checksums = event.checksums or {}
            case events.FilesStaged():
                self.staged = sorted({*self.staged, *event.names})
            case events.SearcherTold():
                self._note_told(clock)
            case events.LogsCut():
                self.log_ends = {name: end for name, end in self.log_ends.items() if end[0] <= event.rows}
                self._note_log_sizes(event.rows, event.sizes)
            case events.TrialFailed():
                self.failures.append((attempt, event))
                if not event.node_lost:
                    self.failed_since_checkpoint = True
            case events.TrialRewound():
                had_checkpoint = any(point.checkpoint for point in self.points)
                if self.has_failed and had_checkpoint and not event.point.checkpoint:  # it starts again
                    self.branch += 1
                self._rewind(event.point)
            case events.TrialRealigned():
                self._realign(event.rows)
            case events.StepRepeated():
                self.repeats[attempt] = event

    def _add_row(self, event: events.ResultReported, clock: int) -> None:
        row = Row(clock, event.values, event.judged, event.exact, event.exact_config, event.logs, event.tally)
        row.place = row.config_place = clock
        # Before the first row, and after a hole, the trial's creation stands in.
        previous = self.rows.get(event.position - 1) or Row(self.created, {"config": self.config}, False)
        if event.same_config:
            row.values["config"] = previous.values.get("config")
            row.exact_config = previous.exact_config
            row.config_place = previous.config_place
        if event.from_log:  # it was reported long before it was journaled
            row.clock = previous.clock
        elif self.cut:
            self.cut = {}

        self.rows[event.position] = row
        self.result_keys.update(row.values)
        if event.logs:
            self.log_marks |= event.logs
            self._note_log_sizes(event.position + 1, {name: size for name, (size, _) in event.logs.items()})

    def _note_log_sizes(self, rows: int, sizes: Mapping[str, int]) -> None:
        for name, size in sizes.items():
            first_row = self.log_ends[name][0] if name in self.log_ends else rows
            self.log_ends[name] = first_row, size

    def _add_point(self, event: events.PointReached, attempt: int) -> None:
        self.name = event.name
        self.folder = event.folder
        self.ordinal = event.ordinal
        if event.config is not None:
            self.config = event.config
            self.bracket = event.bracket

        point = event.point
        self.points.append(point)
        self.branch = max(self.branch, event.branch)
        self.highest_index = max(self.highest_index, point.index)
        if event.checksums is not None:  # only a checkpoint that was just saved has them
            self.failed_since_checkpoint = False
            if self.seed and not precedes_reseeding(self.last_row.values):
                self.seed = ""
            self.checksums[str(point.checkpoint)] = event.checksums
            self.savers[str(point.checkpoint)] = attempt
        if event.exact is not None:
            self.exact_metrics[point.serial] = event.exact

    def _set_status(self, event: events.StatusChanged, clock: int) -> None:
        self.status = event.status
        self.reason = event.reason
        self.pickled_result = event.result
        self.logs = None
        self.ended = clock
        if self.reason not in _WHOLE_EXPERIMENT:
            self.is_paused = self.status == PAUSED

        is_withheld = self.reason == events.NODE_LOST and self.failures and self.failures[-1][1].is_withheld
        if self.was_concluded and not is_withheld:
            self._note_told(clock)

    def _note_told(self, clock: int) -> None:
        if not self.told:
            self.told = clock
            self.was_told_as_failed = self.status != TERMINATED

    def _rewind(self, point: Point) -> None:
        self.points = [earlier for earlier in self.points if earlier.serial < point.serial] + [point]
        self.rows = dict(self.rows)  # those of a summary cannot be removed
        cut = {position: self.rows.pop(position) for position in sorted(self.rows) if position >= point.rows}
        self.cut |= cut
        is_unfinished = self.status in (PENDING, RUNNING, PAUSED)
        self.undone = [*self.undone, *cut.values()] if is_unfinished else []

        self.cached_status = None
        self.was_rewound = True
        self.status = PAUSED if self.is_paused else PENDING
        self.reason = self.logs = self.pickled_result = None
        self._mark_as_not_done()

    def _realign(self, rows: int) -> None:
        self.rows = {position: row for position, row in self.with_cut.items() if position < rows}
        self.cut = {}
        standing = {row.place for row in self.rows.values()}
        self.undone = [row for row in self.undone if row.place not in standing]
        self.points = [point for point in self.points if point.rows <= rows] or self.points[:1]
        self._mark_as_not_done()

    def _mark_as_not_done(self) -> None:
        last = self.last_row
        if last.is_done:
            last.values["done"] = False
            last.is_reopened = True
