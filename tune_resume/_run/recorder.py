"""Write what happens to a controller's trials into the journal."""

from __future__ import annotations

import functools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec

from tune_resume._common.containment import Containment
from tune_resume._plan.experiment import BY_SCHEDULER, ERROR, NODE_LOST, PAUSED, TERMINATED, Point, TrialState
from tune_resume._plan.plan import index_of
from tune_resume._record.attempt import utc_now
from tune_resume._record.journal import Fact, JournalWriter
from tune_resume._record.record import Record
from tune_resume._run import checkpoints, history
from tune_resume._run import results as values
from tune_resume._run import trial_events as facts
from tune_resume._run.search_state import Memory
from tune_resume._worker import uploads

# Rows wait for a commit this many times as long as the last one took, so they cost little anywhere.
ROWS_WAIT_FACTOR = 100
COMMIT_ROWS_EVERY_S = 5.0  # at the latest
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
# Ray calls an actor unavailable until it notices that the node is gone. A crash it notices at once.
_NOT_ITS_FAULT = re.compile(
    r"node (has|was) (died|terminated|preempted)|NodeDiedError|actor \w+ is unavailable|receives a SIGTERM"
)


@dataclass(slots=True)
class _Track:
    """What the journal already says about a trial."""

    ordinal: int
    status: str
    serial: int = 0
    rows: int = 0
    iteration: int = 0
    config: Any = None
    latest: Any = None  # Ray's object for the checkpoint to restore
    row_config: int | None = None
    reason: str | None = None
    is_extra: bool = False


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
    """Its methods never raise: a run must not fail over its journal."""

    def __init__(
        self,
        record: Record,
        journal: JournalWriter,
        configs: facts.Configs,
        memory: Memory,
        contained: Containment,
    ) -> None:
        self._contained = contained
        self._rows_wait_s = 0.0
        self._record = record
        self.journal = journal
        self._configs = configs
        self._memory = memory
        self._tracks: dict[str, _Track] = {}
        self._touched: dict[Any, None] = {}
        self._next_ordinal = 0
        self._is_urgent = False
        self._committed_at = time.monotonic()

    def follow(self, trial: Any, known: TrialState, has_new_config: bool = False) -> None:
        """Go on with a trial that the journal has."""
        self._next_ordinal = max(self._next_ordinal, known.ordinal + 1)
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
    def created(self, trial: Any, ordinal: int | None = None) -> None:
        ordinal = self._next_ordinal if ordinal is None else ordinal
        self._next_ordinal = max(self._next_ordinal, ordinal + 1)
        self._tracks[trial.trial_id] = _Track(ordinal, trial.status, latest=trial.latest_checkpoint_result)
        self._add_point(trial, None)
        self._memory.note_suggestion()

    @_harmless
    def reported(self, trial: Any, row: dict[str, Any], judged: bool) -> None:
        track = self._tracks[trial.trial_id]
        position, config_before = track.rows, track.row_config
        track.rows, track.row_config, track.iteration = position + 1, None, _iteration(row)
        self._touched[trial] = None
        config = hash(_ADDRESS.sub("", values.as_json(row.get("config"))))  # each row has its own copies
        same_config = "config" in row and config == config_before
        fact = {
            "type": "row",
            "trial": trial.trial_id,
            "position": position,
            "values": row | {"config": None} if same_config else row,
            "judged": judged,
            "same_config": same_config,
            "exact": values.exact_metrics(row),
        }
        self.journal.add(
            fact if same_config else fact | {"exact_config": values.exact_config(row)}, values.Encoder
        )
        track.row_config = config

    @_harmless
    def realigned(self, trial: Any, known: TrialState, fact: Fact) -> None:
        track = self._tracks[trial.trial_id]
        track.rows, track.iteration, track.row_config = fact["rows"], known.iteration, None
        self.journal.add(fact)
        self._is_urgent = True

    @_harmless
    def noted(self, text: str) -> None:
        """For `status`, `doctor` and the next resume to repeat."""
        self.journal.add({"type": "note", "text": text})

    @_harmless
    def aborted(self, error: Exception, trial: Any = None) -> None:
        """An exception ends the run: the failure of `trial`, or one in the driver.

        It may come in the middle of an event, so what has happened since the last commit is left out.
        """
        self.journal.drop_uncommitted()
        if trial:
            self.failed(trial, error)
            reason = self._tracks[trial.trial_id].reason
            self.journal.add({"type": "status", "trial": trial.trial_id, "status": ERROR, "reason": reason})
        else:
            last_line = str(error).strip().rpartition("\n")[2][:300]
            self.noted(f"An error in the driver ended the last attempt: {type(error).__name__}: {last_line}")
        self.journal.commit()

    @_harmless
    def saved(self, trial: Any, result: Any, is_extra: bool) -> None:
        track = self._tracks[trial.trial_id]
        track.latest, track.is_extra = trial.latest_checkpoint_result, is_extra
        self._add_point(trial, result)

    @_harmless
    def failed(self, trial: Any, error: Exception) -> None:
        text = str(error) or repr(error)
        self.journal.add({"type": "failure", "trial": trial.trial_id, "time": utc_now(), "text": text})
        is_innocent = getattr(error, "preempted", False) or _NOT_ITS_FAULT.search(text)
        self.will_end(trial, NODE_LOST if is_innocent else None)

    @_harmless
    def will_end(self, trial: Any, reason: str | None) -> None:
        self._tracks[trial.trial_id].reason = reason

    def status_changed(self, trial: Any) -> None:
        self._touched[trial] = None
        self._is_urgent |= trial.status in (PAUSED, TERMINATED, ERROR)

    @_harmless
    def closed(self, reason: str | None) -> None:
        self.journal.add({"type": "closed", "reason": reason})
        self._is_urgent = True

    @property
    def is_due(self) -> bool:
        is_waiting = bool(self._touched) or self.journal.has_facts
        return self._is_urgent or (is_waiting and time.monotonic() - self._committed_at > self._rows_wait_s)

    @_harmless
    def commit(self, live_trials: Any, left_out: Any = ()) -> None:
        """Called between Tune's events, when the trials, the searcher and the scheduler agree."""
        began = time.monotonic()
        # A scheduler can give any trial a new config or checkpoint, and tells no one.
        for trial in [*self._touched, *(live_trials if self._memory.needs_snapshots else ())]:
            if trial not in left_out:
                self._add_changes(trial)
        self._touched.clear()
        with self._contained(
            "The searcher and the scheduler are not saved, so a resume has an older state of them"
        ):
            if snapshot := self._memory.snapshot():
                self.journal.add_snapshot(snapshot)
        self._is_urgent, self._committed_at = False, began
        self.journal.commit()
        self._rows_wait_s = min(ROWS_WAIT_FACTOR * (time.monotonic() - began), COMMIT_ROWS_EVERY_S)

    @_harmless
    def _add_changes(self, trial: Any) -> None:
        track = self._tracks[trial.trial_id]
        if trial.config is not track.config or trial.latest_checkpoint_result is not track.latest:
            track.latest = trial.latest_checkpoint_result
            self._add_point(trial, track.latest, is_new=False)
        if trial.status != track.status:
            track.status = trial.status
            reason = track.reason or (BY_SCHEDULER if trial.status == TERMINATED else None)
            self.journal.add(facts.status_fact(trial, reason if trial.is_finished() else None))
            track.reason = None if not trial.is_finished() else track.reason
            if trial.is_finished():
                self.logs_written(trial)

    @_harmless
    def logs_written(self, trial: Any) -> None:
        self.journal.add({"type": "logs", "trial": trial.trial_id, "sizes": history.staged_sizes(trial)})

    @_harmless
    def _add_point(self, trial: Any, result: Any, is_new: bool = True) -> None:
        track, saved, more = self._tracks[trial.trial_id], {}, dict[str, Any]()
        if result and result.checkpoint:
            upload = uploads.take_description(result.checkpoint)
            saved = self._describe(trial, track, result, upload.sizes, is_new)
            if is_new:  # a callback may have rewritten a file since
                same = (name for name in upload.checksums if saved["files"].get(name) == upload.sizes[name])
                more["checksums"] = {name: upload.checksums[name] for name in same}
        point = Point(
            track.serial, trial.experiment_tag, self._configs.dumps(trial), extra=track.is_extra, **saved
        )
        if trial.config is not track.config:
            more |= {"config": trial.config, "bracket": self._memory.bracket_of(trial)}
        self.journal.add(facts.point_fact(trial, track.ordinal, point, **more), values.Encoder)
        track.serial, track.config, self._is_urgent = track.serial + 1, trial.config, True

    def _describe(
        self, trial: Any, track: _Track, result: Any, sizes: dict[str, int], is_new: bool
    ) -> dict[str, Any]:
        path, iteration = (
            checkpoints.relative_path(result.checkpoint),
            _iteration(result.metrics, track.iteration),
        )
        folder = self._record.experiment / path
        files = sizes if sizes and not folder.is_local else folder.sizes()
        if not files and not folder.exists():
            raise FileNotFoundError(path)
        is_own = path.startswith(f"{trial.relative_logdir}/")
        rows_since = max(track.iteration - iteration, 0) if is_own else 0
        return {
            "checkpoint": path,
            "files": files,
            "index": index_of(path) if is_own else trial.storage.current_checkpoint_index,
            "rows": max(track.rows - rows_since, 0),
            "iteration": iteration,
            "metrics": None
            if is_new and iteration == track.iteration
            else facts.without_config(result.metrics),
        }


def _iteration(metrics: dict[str, Any], default: int = 0) -> int:
    try:
        return int(metrics.get("training_iteration", default))
    except (TypeError, ValueError, OverflowError):
        return default
