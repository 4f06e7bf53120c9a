"""Write what happens to trials into the journal."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Concatenate, ParamSpec

from tune_resume._checkpoints.names import index_of
from tune_resume._common.containment import Containment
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
from tune_resume._results import encoding as results
from tune_resume._results.encoding import without_config
from tune_resume._results.metric_analysis import DUMP_EVERY, dump_metric_analysis
from tune_resume._run.faults import is_lost_node
from tune_resume._run.trial_events import point_reached, status_changed
from tune_resume._search.state import SearchState
from tune_resume._worker import uploads

# Rows wait for a commit this many times as long as the last one took, so they cost little anywhere.
ROWS_WAIT_FACTOR = 100
COMMIT_ROWS_EVERY_S = 5.0  # at the latest
COMMIT_BYTES = 1 << 18


@dataclass(slots=True)
class _Track:
    """What the journal already says about a trial."""

    ordinal: int
    status: str
    serial: int = 0
    rows: int = 0
    iteration: int = 0
    config: object = None
    latest: TrainingResult | None = None  # Ray's object for the checkpoint to restore
    row_config: int | None = None
    reason: str | None = None
    is_extra: bool = False
    entry: int = 0  # that has its last point
    tallied: int = 0  # how many rows its last tally in this attempt had


_Arguments = ParamSpec("_Arguments")
_LOSS = "Some of what happens is not journaled, so a resume may have to repeat it"


def _harmless(
    method: Callable[Concatenate[Recorder, _Arguments], None],
) -> Callable[Concatenate[Recorder, _Arguments], None]:
    @functools.wraps(method)
    def contained(recorder: Recorder, /, *args: _Arguments.args, **options: _Arguments.kwargs) -> None:
        with recorder._contained(_LOSS):
            method(recorder, *args, **options)

    return contained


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
        self._record, self._journal, self._dump_config = record, journal, dump_config
        self._search_state, self._contained = search_state, contained
        self._snapshots: list[tuple[type[events.Snapshot], Callable[[], bytes | None], str]] = []
        self._rows_wait_s = 0.0
        self._tracks: dict[str, _Track] = {}
        self._touched: dict[Trial, None] = {}
        self._unjournaled: dict[Trial, None] = {}  # their last point has failed, and is tried again
        self._next_ordinal = 0
        self._is_urgent = False
        self._committed_at = time.monotonic()

    def keep_snapshots(self, kind: type[events.Snapshot], take: Callable[[], bytes | None], of: str) -> None:
        """Add what `take` returns, if anything, to each entry. `of` is a plural that begins a warning."""
        self._snapshots.append((kind, take, f"{of} are not saved, so a resume has an older state of them"))

    def count(self, known: TrialState) -> None:
        """Number new trials after one that the journal has."""
        self._next_ordinal = max(self._next_ordinal, known.ordinal + 1)

    def follow(self, trial: Trial, known: TrialState, has_new_config: bool = False) -> None:
        """Go on with a trial that the journal has."""
        self.count(known)
        self._tracks[trial.trial_id] = _Track(
            known.ordinal,
            known.status,
            serial=known.points[-1].serial + 1,
            rows=max(known.rows, default=-1) + 1,
            iteration=known.iteration,
            config=None if has_new_config else trial.config,
            latest=trial.latest_checkpoint_result,
            is_extra=known.points[-1].extra,
        )

    @_harmless
    def created(self, trial: Trial, ordinal: int | None = None) -> None:
        ordinal = self._next_ordinal if ordinal is None else ordinal
        self._next_ordinal = max(self._next_ordinal, ordinal + 1)
        self._tracks[trial.trial_id] = _Track(ordinal, trial.status, latest=trial.latest_checkpoint_result)
        self._add_point(trial, None)

    @_harmless
    def reported(
        self, trial: Trial, row: dict[str, object], judged: bool, logs: LogMarks | None = None
    ) -> None:
        track = self._tracks[trial.trial_id]
        position, config_before = track.rows, track.row_config
        track.rows, track.row_config, track.iteration = position + 1, None, _iteration(row)
        self._touched[trial] = None
        config = hash(without_addresses(results.as_json(row.get("config"))))  # each row has its own copies
        same_config = "config" in row and config == config_before
        values = row | {"config": None} if same_config else row
        exact = results.exact_metrics(row), "" if same_config else results.exact_config(row)
        event = events.ResultReported(
            trial.trial_id, position, values, judged, same_config, *exact, logs=logs
        )
        if track.rows >= track.tallied + DUMP_EVERY and not row.get("done"):  # a resume may undo `done`
            track.tallied = track.rows
            with self._contained("A resume shows Tune all of a trial's results again"):
                event = replace(event, tally=dump_metric_analysis(trial))
        self._journal.add(event, results.Encoder)
        track.row_config = config

    @_harmless
    def realigned(self, trial: Trial, known: TrialState, event: events.TrialRealigned) -> None:
        track = self._tracks[trial.trial_id]
        track.rows, track.iteration, track.row_config = event.rows, known.iteration, None
        track.tallied = 0
        self._journal.add(event)
        self._journal.add(events.LogsCut(event.trial, 0, {}))
        self._is_urgent = True

    @_harmless
    def repeated(self, event: events.StepRepeated) -> None:
        self._journal.add(event)

    @_harmless
    def staged(self, event: events.FilesStaged) -> None:
        self._journal.add(event)

    @_harmless
    def searcher_told(self, trial_id: str) -> None:
        self._journal.add(events.SearcherTold(trial_id))
        self._is_urgent = True

    @_harmless
    def noted(self, text: str) -> None:
        """Journal a note for `status`, `doctor` and the next resume to repeat."""
        self._journal.add(events.NoteTaken(text))

    @_harmless
    def aborted(self, error: Exception, trial: Trial | None = None) -> None:
        """Journal the exception that ends the run: the failure of `trial`, or one in the driver.

        It may come in the middle of an event, so what has happened since the last commit is left out.
        """
        self._journal.drop_uncommitted()
        if trial:
            self.failed(trial, error)
            reason = self._tracks[trial.trial_id].reason
            self._journal.add(events.StatusChanged(trial.trial_id, ERROR, reason))
        else:
            last_line = str(error).strip().rpartition("\n")[2][:300]
            self.noted(f"An error in the driver ended the last attempt: {type(error).__name__}: {last_line}")
        self._journal.commit()

    @_harmless
    def saved(self, trial: Trial, result: TrainingResult, is_extra: bool) -> None:
        track = self._tracks[trial.trial_id]
        track.latest, track.is_extra = trial.latest_checkpoint_result, is_extra
        self._add_point(trial, result)

    @_harmless
    def failed(self, trial: Trial, error: Exception, is_withheld: bool = False) -> None:
        node_lost = is_lost_node(error)
        text = str(error) or repr(error)
        self._journal.add(events.TrialFailed(trial.trial_id, utc_now(), text, node_lost, is_withheld))
        self.will_end(trial, NODE_LOST if node_lost else None)
        self._is_urgent = True

    @_harmless
    def will_end(self, trial: Trial, reason: str | None) -> None:
        self._tracks[trial.trial_id].reason = reason

    def status_changed(self, trial: Trial) -> None:
        self._touched[trial] = None
        self._is_urgent |= trial.status in (PAUSED, TERMINATED, ERROR)

    @_harmless
    def closed(self, reason: str | None) -> None:
        self._journal.add(events.SearchClosed(reason))
        self._is_urgent = True

    @property
    def is_due(self) -> bool:
        is_waiting = bool(self._touched) or self._journal.has_uncommitted
        is_late = is_waiting and time.monotonic() - self._committed_at > self._rows_wait_s
        return self._is_urgent or is_late or self._journal.uncommitted_bytes > COMMIT_BYTES

    @property
    def lacks_points(self) -> bool:
        return bool(self._unjournaled)

    def entry_of(self, trial: Trial) -> int:
        """Return the number of the entry that has, or will have, a trial's last point."""
        return track.entry if (track := self._tracks.get(trial.trial_id)) else 0

    @_harmless
    def commit(
        self, live_trials: Iterable[Trial], left_out: Collection[Trial] = (), in_background: bool = False
    ) -> None:
        """Write an entry. Call it between Tune's events, when the trials and the search agree."""
        began, search = time.monotonic(), self._search_state
        # A scheduler can give any trial a new config or checkpoint, and tells no one.
        others = live_trials if search and search.needs_snapshots else ()
        for trial in [*self._touched, *self._unjournaled, *others]:
            if trial not in left_out:
                self._add_changes(trial)
        self._touched.clear()
        for kind, take, loss in self._snapshots:
            with self._contained(loss):
                if snapshot := take():
                    self._journal.add_snapshot(kind, snapshot)
        self._is_urgent, self._committed_at = False, began
        self._journal.commit(in_background=in_background)
        taken_s = max(time.monotonic() - began, self._journal.write_s)
        self._rows_wait_s = min(ROWS_WAIT_FACTOR * taken_s, COMMIT_ROWS_EVERY_S)

    @_harmless
    def _add_changes(self, trial: Trial) -> None:
        track = self._tracks[trial.trial_id]
        has_changed = trial.config is not track.config or trial.latest_checkpoint_result is not track.latest
        if has_changed or trial in self._unjournaled:
            track.latest = trial.latest_checkpoint_result
            self._add_point(trial, track.latest, is_new=False)
        if trial.status != track.status:
            track.status = trial.status
            reason = track.reason or (BY_SCHEDULER if trial.status == TERMINATED else None)
            self._journal.add(status_changed(trial, reason if trial.is_finished() else None))
            track.reason = None if not trial.is_finished() else track.reason
            if trial.is_finished():
                self.logs_written(trial)

    @_harmless
    def logs_written(self, trial: Trial) -> None:
        self._journal.add(logs_written(trial))

    @_harmless
    def _add_point(self, trial: Trial, result: TrainingResult | None, is_new: bool = True) -> None:
        track, checksums = self._tracks[trial.trial_id], None
        self._unjournaled.pop(trial, None)
        point = Point(track.serial, trial.experiment_tag, self._dump_config(trial), extra=track.is_extra)
        if result and result.checkpoint:
            upload = uploads.take_description(result.checkpoint)
            path = relative_path(result.checkpoint)
            try:
                point = self._at_checkpoint(point, trial, path, result.metrics, upload)
            except OSError as error:
                if not isinstance(error, FileNotFoundError):  # the storage may recover
                    self._unjournaled[trial] = None
                raise
            if not is_new or point.iteration != track.iteration:
                point = replace(point, metrics=without_config(result.metrics))
            if is_new:  # a callback may have rewritten a file since
                same = (name for name in upload.checksums if point.files.get(name) == upload.sizes.get(name))
                checksums = {name: upload.checksums[name] for name in same}
        event = replace(point_reached(trial, track.ordinal, point), checksums=checksums)
        if trial.config is not track.config:
            bracket = self._search_state.bracket_of(trial) if self._search_state else None
            event = replace(event, config=trial.config, bracket=bracket)
        self._journal.add(event, results.Encoder)
        track.serial, track.config, self._is_urgent = track.serial + 1, trial.config, True
        track.entry = self._journal.next_entry

    def _at_checkpoint(
        self, point: Point, trial: Trial, path: str, metrics: Mapping[str, object], upload: uploads.Upload
    ) -> Point:
        track, folder = self._tracks[trial.trial_id], self._record.folder / path
        files = upload.sizes if upload.sizes and not folder.is_local else folder.sizes()
        if not files and not folder.exists():
            raise FileNotFoundError(path)
        iteration, is_own = _iteration(metrics, track.iteration), path.startswith(f"{trial.relative_logdir}/")
        index = index_of(path) if is_own else trial.storage.current_checkpoint_index
        rows = max(track.rows - (max(track.iteration - iteration, 0) if is_own else 0), 0)
        return replace(point, checkpoint=path, files=files, index=index, rows=rows, iteration=iteration)


def _iteration(metrics: Mapping[str, Any], default: int = 0) -> int:
    try:
        return int(metrics.get("training_iteration", default))
    except (TypeError, ValueError, OverflowError):
        return default
