"""This module writes what happens to trials into the journal.

Events are collected and committed as one entry between two of Tune's events. A checkpoint, a failure or the
end of a trial is committed at once. Results wait a little, so that many share an entry.
"""

import base64
import functools
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from ray import cloudpickle

from tune_resume._checkpoints.names import index_of
from tune_resume._common.containment import Containment, ignored
from tune_resume._common.wording import without_addresses
from tune_resume._experiment.trial import TrialState
from tune_resume._logs.files import logs_written
from tune_resume._ray.protocols import TrainingResult, Trial
from tune_resume._ray.trials import relative_path
from tune_resume._record import events
from tune_resume._record.attempt import utc_now
from tune_resume._record.events import BY_SCHEDULER, ERROR, NODE_LOST, PAUSED, TERMINATED, LogMarks, Point
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._results import encoding
from tune_resume._results.metric_analysis import DUMP_EVERY, dump_metric_analysis
from tune_resume._run import command
from tune_resume._run.marks import is_lost_node
from tune_resume._search.state import SearchState
from tune_resume._worker import uploads

# Rows wait for a commit this many times as long as the last one took, so they cost little anywhere.
ROWS_WAIT_FACTOR = 100
COMMIT_ROWS_EVERY_S = 5.0  # at the latest
COMMIT_BYTES = 1 << 18


@dataclass(slots=True)
class _Journaled:
    """What the journal already says about a trial."""

    ordinal: int
    status: str
    serial: int = 0
    rows: int = 0
    iteration: int = 0
    config: object = None
    latest: TrainingResult | None = None  # Ray's object for the checkpoint to restore
    row_config: int | None = None  # the hash of the last row's config
    reason: str | None = None
    is_extra: bool = False
    entry: int = 0  # the journal's entry that has the last point
    analysis_rows: int = 0  # how many rows the last dump of Tune's metric analysis in this attempt covered


_Method = TypeVar("_Method", bound=Callable[..., None])


def _never_raises(method: _Method) -> _Method:
    """Turn an error in a method of `Recorder` into a warning."""

    @functools.wraps(method)
    def contained(recorder: "Recorder", *args: object, **options: object) -> None:
        with recorder._contained("Some of what happens is not journaled, so a resume may have to repeat it"):
            method(recorder, *args, **options)

    return cast(_Method, contained)


class Recorder:
    """Turns what happens to trials into events. It never raises: a run must not fail over its journal."""

    def __init__(
        self,
        record: Record,
        journal: JournalWriter,
        dump_config: Callable[[Trial], str],
        search_state: SearchState | None,
        contained: Containment,
    ) -> None:
        self._record = record
        self._journal = journal
        self._dump_config = dump_config
        self._search_state = search_state
        self._contained = contained
        self._snapshots: list[tuple[type[events.Snapshot], Callable[[], bytes | None], str]] = []
        self._rows_wait_s = 0.0
        self._trials: dict[str, _Journaled] = {}
        self._touched: dict[Trial, None] = {}  # since the last commit, as an ordered set
        self._lacking_point: dict[Trial, None] = {}  # their last point has failed, and is tried again
        self._next_ordinal = 0
        self._is_urgent = False
        self._committed_at = time.monotonic()

    def keep_snapshots(self, kind: type[events.Snapshot], take: Callable[[], bytes | None], of: str) -> None:
        """Add what `take` returns, if anything, to each entry. `of` is a plural that begins a warning."""
        self._snapshots.append((kind, take, f"{of} are not saved, so a resume has an older state of them"))

    def count(self, known: TrialState) -> None:
        """Have new trials numbered after this trial of the journal."""
        self._next_ordinal = max(self._next_ordinal, known.ordinal + 1)

    def follow(self, trial: Trial, known: TrialState, has_new_config: bool = False) -> None:
        """Go on recording a trial that the journal has."""
        self.count(known)
        self._trials[trial.trial_id] = _Journaled(
            known.ordinal,
            known.status,
            serial=known.points[-1].serial + 1,
            rows=max(known.rows, default=-1) + 1,
            iteration=known.iteration,
            config=None if has_new_config else trial.config,
            latest=trial.latest_checkpoint_result,
            is_extra=known.points[-1].extra,
        )

    @_never_raises
    def created(self, trial: Trial, ordinal: int | None = None) -> None:
        ordinal = self._next_ordinal if ordinal is None else ordinal
        self._next_ordinal = max(self._next_ordinal, ordinal + 1)
        self._trials[trial.trial_id] = _Journaled(
            ordinal, trial.status, latest=trial.latest_checkpoint_result
        )
        self._add_point(trial, None)

    @_never_raises
    def reported(
        self, trial: Trial, row: dict[str, object], judged: bool, logs: LogMarks | None = None
    ) -> None:
        """Journal a result. `judged` says whether the scheduler was asked about it."""
        journaled = self._trials[trial.trial_id]
        position = journaled.rows
        config_before = journaled.row_config
        journaled.iteration = _iteration(row)
        journaled.rows += 1
        journaled.row_config = None  # until this row is in the journal
        self._touched[trial] = None

        config = hash(without_addresses(encoding.as_json(row.get("config"))))  # each row has its own copies
        same_config = "config" in row and config == config_before
        event = events.ResultReported(
            trial.trial_id,
            position,
            row | {"config": None} if same_config else row,
            judged,
            same_config,
            encoding.exact_metrics(row),
            "" if same_config else encoding.exact_config(row),
            logs=logs,
        )

        # A resume may undo `done`.
        if journaled.rows >= journaled.analysis_rows + DUMP_EVERY and not row.get("done"):
            journaled.analysis_rows = journaled.rows
            with self._contained("A resume shows Tune all of a trial's results again"):
                event = replace(event, tally=dump_metric_analysis(trial))
        self._journal.add(event, encoding.Encoder)
        journaled.row_config = config

    @_never_raises
    def realigned(self, trial: Trial, known: TrialState, event: events.TrialRealigned) -> None:
        journaled = self._trials[trial.trial_id]
        journaled.rows = event.rows
        journaled.iteration = known.iteration
        journaled.row_config = None
        journaled.analysis_rows = 0
        self._journal.add(event)
        self._journal.add(events.LogsCut(event.trial, 0, {}))
        self._is_urgent = True

    @_never_raises
    def add(self, event: events.Event, is_urgent: bool = False) -> None:
        """Journal an event. An urgent one makes a commit due."""
        self._journal.add(event)
        self._is_urgent |= is_urgent

    def searcher_told(self, trial_id: str) -> None:
        self.add(events.SearcherTold(trial_id), is_urgent=True)

    def noted(self, text: str) -> None:
        """Journal a note for `status`, `doctor` and the next resume to repeat."""
        self.add(events.NoteTaken(text))

    @_never_raises
    def aborted(self, error: Exception, trial: Trial | None = None) -> None:
        """Journal the exception that ends the run: the failure of `trial`, or one in the driver.

        It may come in the middle of an event, so what has happened since the last commit is left out.
        """
        self._journal.drop_uncommitted()
        if trial:
            self.failed(trial, error)
            reason = self._trials[trial.trial_id].reason
            self._journal.add(events.StatusChanged(trial.trial_id, ERROR, reason))
        else:
            last_line = str(error).strip().rpartition("\n")[2][:300]
            self.noted(f"An error in the driver ended the last attempt: {type(error).__name__}: {last_line}")
        self._journal.commit()

    @_never_raises
    def saved(self, trial: Trial, result: TrainingResult, is_extra: bool) -> None:
        journaled = self._trials[trial.trial_id]
        journaled.latest = trial.latest_checkpoint_result
        journaled.is_extra = is_extra
        self._add_point(trial, result)
        command.current.reached(trial.trial_id, journaled.iteration)

    @_never_raises
    def failed(self, trial: Trial, error: Exception, is_withheld: bool = False) -> None:
        node_lost = is_lost_node(error)
        text = str(error) or repr(error)
        self._journal.add(events.TrialFailed(trial.trial_id, utc_now(), text, node_lost, is_withheld))
        self.will_end(trial, NODE_LOST if node_lost else None)
        self._is_urgent = True

    @_never_raises
    def will_end(self, trial: Trial, reason: str | None) -> None:
        """Note the reason to give if the trial's next status ends it."""
        self._trials[trial.trial_id].reason = reason

    def status_changed(self, trial: Trial) -> None:
        self._touched[trial] = None
        self._is_urgent |= trial.status in (PAUSED, TERMINATED, ERROR)

    @property
    def is_due(self) -> bool:
        """Whether it is time to commit."""
        is_waiting = bool(self._touched) or self._journal.has_uncommitted
        is_late = is_waiting and time.monotonic() - self._committed_at > self._rows_wait_s
        return self._is_urgent or is_late or self._journal.uncommitted_bytes > COMMIT_BYTES

    @property
    def lacks_points(self) -> bool:
        """Whether a trial has a checkpoint that could not be journaled yet."""
        return bool(self._lacking_point)

    @property
    def has_lost_trials(self) -> bool:
        """Whether a trial has ended with its node, so that a resume would go on with it."""
        return any(trial.status == ERROR and trial.reason == NODE_LOST for trial in self._trials.values())

    def entry_of(self, trial: Trial) -> int:
        """Return the number of the entry that has, or will have, a trial's last point."""
        journaled = self._trials.get(trial.trial_id)
        return journaled.entry if journaled else 0

    @_never_raises
    def commit(
        self, live_trials: Iterable[Trial], left_out: Collection[Trial] = (), in_background: bool = False
    ) -> None:
        """Write an entry. Call it between Tune's events, when the trials and the search agree."""
        began = time.monotonic()
        # A scheduler can give any trial a new config or checkpoint, and tells no one.
        others = live_trials if self._search_state and self._search_state.needs_snapshots else ()
        for trial in [*self._touched, *self._lacking_point, *others]:
            if trial not in left_out:
                self._add_changes(trial)
        self._touched.clear()

        for kind, take, loss in self._snapshots:
            with self._contained(loss):
                if snapshot := take():
                    self._journal.add_snapshot(kind, snapshot)

        self._is_urgent = False
        self._committed_at = began
        self._journal.commit(in_background=in_background)
        taken_s = max(time.monotonic() - began, self._journal.write_s)
        self._rows_wait_s = min(ROWS_WAIT_FACTOR * taken_s, COMMIT_ROWS_EVERY_S)

    @_never_raises
    def _add_changes(self, trial: Trial) -> None:
        """Journal a trial's config, checkpoint and status where they differ from the journal's."""
        journaled = self._trials[trial.trial_id]
        latest = trial.latest_checkpoint_result
        if (
            trial.config is not journaled.config
            or latest is not journaled.latest
            or trial in self._lacking_point
        ):
            journaled.latest = latest
            self._add_point(trial, latest, is_new=False)

        if trial.status == journaled.status:
            return
        journaled.status = trial.status
        if trial.is_finished():
            default = BY_SCHEDULER if trial.status == TERMINATED else None
            self._journal.add(status_changed(trial, journaled.reason or default))
            self.logs_written(trial)
            if journaled.reason != NODE_LOST:
                command.current.reached(trial.trial_id, trial.status)
        else:
            self._journal.add(status_changed(trial, None))
            journaled.reason = None

    @_never_raises
    def logs_written(self, trial: Trial) -> None:
        self._journal.add(logs_written(trial))

    @_never_raises
    def _add_point(self, trial: Trial, result: TrainingResult | None, is_new: bool = True) -> None:
        """Journal a point that the trial can resume from: its config, and the checkpoint of `result`."""
        journaled = self._trials[trial.trial_id]
        self._lacking_point.pop(trial, None)
        point = Point(
            journaled.serial, trial.experiment_tag, self._dump_config(trial), extra=journaled.is_extra
        )

        checksums = None
        if result and result.checkpoint:
            upload = uploads.take_description(result.checkpoint)
            path = relative_path(result.checkpoint)
            try:
                point = self._at_checkpoint(point, trial, path, result.metrics, upload)
            except OSError as error:
                if not isinstance(error, FileNotFoundError):  # the storage may recover
                    self._lacking_point[trial] = None
                raise
            if not is_new or point.iteration != journaled.iteration:
                point = replace(point, metrics=encoding.without_config(result.metrics))
            if is_new:  # a callback may have rewritten a file since
                checksums = {
                    name: checksum
                    for name, checksum in upload.checksums.items()
                    if point.files.get(name) == upload.sizes.get(name)
                }

        event = replace(point_reached(trial, journaled.ordinal, point), checksums=checksums)
        if trial.config is not journaled.config:
            bracket = self._search_state.bracket_of(trial) if self._search_state else None
            event = replace(event, config=trial.config, bracket=bracket)
        self._journal.add(event, encoding.Encoder)

        journaled.serial += 1
        journaled.config = trial.config
        self._is_urgent = True
        journaled.entry = self._journal.next_entry

    def _at_checkpoint(
        self, point: Point, trial: Trial, path: str, metrics: Mapping[str, object], upload: uploads.Upload
    ) -> Point:
        """Return `point` with the files of the checkpoint at `path`, and its place among the rows."""
        folder = self._record.folder / path
        files = upload.sizes if upload.sizes and not folder.is_local else folder.sizes()
        if not files and not folder.exists():
            raise FileNotFoundError(path)

        journaled = self._trials[trial.trial_id]
        iteration = _iteration(metrics, journaled.iteration)
        rows = journaled.rows
        if path.startswith(f"{trial.relative_logdir}/"):
            index = index_of(path)
            rows_since = max(journaled.iteration - iteration, 0)
            rows = max(rows - rows_since, 0)
        else:  # PBT has given it another trial's checkpoint
            index = trial.storage.current_checkpoint_index
        return replace(point, checkpoint=path, files=files, index=index, rows=rows, iteration=iteration)


def point_reached(trial: Trial, ordinal: int, point: Point) -> events.PointReached:
    """Return the event for a point of a trial."""
    exact = encoding.exact_metrics(point.metrics) if point.metrics else None
    return events.PointReached(trial.trial_id, str(trial), trial.relative_logdir, ordinal, point, exact=exact)


def status_changed(trial: Trial, reason: str | None) -> events.StatusChanged:
    """Return the event for a trial's present status, with the final result if the trial has ended."""
    result = None
    if trial.is_finished():  # JSON would turn the arrays and objects in a final result into lists and text
        with ignored():
            data = cloudpickle.dumps(encoding.without_config(trial.run_metadata.last_result))
            result = base64.b64encode(data).decode()
    return events.StatusChanged(trial.trial_id, trial.status, reason, result)


def _iteration(metrics: Mapping[str, Any], default: int = 0) -> int:
    try:
        return int(metrics.get("training_iteration", default))
    except (TypeError, ValueError, OverflowError):
        return default
