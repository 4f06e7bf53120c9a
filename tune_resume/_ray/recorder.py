"""Write what happens to a controller's trials into the journal."""

from __future__ import annotations

import logging
import re
import time
from dataclasses import dataclass
from typing import Any

from tune_resume._ray import checkpoints, facts, history, uploads
from tune_resume._ray.memory import Memory
from tune_resume._record.attempt import utc_now
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._record.state import BY_SCHEDULER, ERROR, NODE_LOST, PAUSED, TERMINATED, Point, TrialState
from tune_resume._recovery.plan import index_of

logger = logging.getLogger(__name__)

COMMIT_ROWS_EVERY_S = 5.0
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


class Recorder:
    def __init__(
        self, record: Record, journal: JournalWriter, configs: facts.Configs, memory: Memory
    ) -> None:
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

    def created(self, trial: Any, ordinal: int | None = None) -> None:
        ordinal = self._next_ordinal if ordinal is None else ordinal
        self._next_ordinal = max(self._next_ordinal, ordinal + 1)
        self._tracks[trial.trial_id] = _Track(ordinal, trial.status, latest=trial.latest_checkpoint_result)
        self._add_point(trial, None)
        self._memory.note_suggestion()

    def reported(self, trial: Any, row: dict[str, Any], judged: bool) -> None:
        track = self._tracks[trial.trial_id]
        config = hash(facts.as_json(row.get("config")))
        same_config = "config" in row and config == track.row_config
        values = row | {"config": None} if same_config else row
        fact = {
            "type": "row",
            "trial": trial.trial_id,
            "position": track.rows,
            "values": values,
            "judged": judged,
        }
        self.journal.add(fact | {"same_config": same_config}, facts.Encoder)
        track.rows, track.row_config, track.iteration = track.rows + 1, config, _iteration(row)
        self._touched[trial] = None

    def saved(self, trial: Any, result: Any, is_extra: bool) -> None:
        track = self._tracks[trial.trial_id]
        track.latest, track.is_extra = trial.latest_checkpoint_result, is_extra
        self._add_point(trial, result)

    def failed(self, trial: Any, error: Exception) -> None:
        text = str(error) or repr(error)
        self.journal.add({"type": "failure", "trial": trial.trial_id, "time": utc_now(), "text": text})
        is_innocent = getattr(error, "preempted", False) or _NOT_ITS_FAULT.search(text)
        self.will_end(trial, NODE_LOST if is_innocent else None)

    def will_end(self, trial: Any, reason: str | None) -> None:
        self._tracks[trial.trial_id].reason = reason

    def status_changed(self, trial: Any) -> None:
        self._touched[trial] = None
        self._is_urgent |= trial.status in (PAUSED, TERMINATED, ERROR)

    def closed(self, reason: str | None) -> None:
        self.journal.add({"type": "closed", "reason": reason})
        self._is_urgent = True

    @property
    def is_due(self) -> bool:
        is_waiting = bool(self._touched) or self.journal.has_facts
        return self._is_urgent or (is_waiting and time.monotonic() - self._committed_at > COMMIT_ROWS_EVERY_S)

    def commit(self, live_trials: Any, left_out: Any = ()) -> None:
        """Called between Tune's events, when the trials, the searcher and the scheduler agree."""
        # A scheduler can give any trial a new config or checkpoint, and tells no one.
        for trial in [*self._touched, *(live_trials if self._memory.needs_snapshots else ())]:
            if trial not in left_out:
                self._add_changes(trial)
        self._touched.clear()
        if snapshot := self._memory.snapshot():
            self.journal.add_snapshot(snapshot)
        self.journal.commit()
        self._is_urgent, self._committed_at = False, time.monotonic()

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

    def logs_written(self, trial: Any) -> None:
        self.journal.add({"type": "logs", "trial": trial.trial_id, "sizes": history.staged_sizes(trial)})

    def _add_point(self, trial: Any, result: Any, is_new: bool = True) -> None:
        track = self._tracks[trial.trial_id]
        try:
            saved = self._describe(trial, track, result, is_new) if result and result.checkpoint else {}
            point = Point(
                track.serial, trial.experiment_tag, self._configs.dumps(trial), extra=track.is_extra, **saved
            )
        except Exception as error:  # such as an outage while the files are listed
            logger.warning(
                "Cannot journal the state of trial %s (%r). Its next checkpoint will be.", trial, error
            )
            return
        more = (
            {}
            if trial.config is track.config
            else {"config": trial.config, "bracket": self._memory.bracket_of(trial)}
        )
        self.journal.add(facts.point_fact(trial, track.ordinal, point, **more), facts.Encoder)
        track.serial, track.config, self._is_urgent = track.serial + 1, trial.config, True

    def _describe(self, trial: Any, track: _Track, result: Any, is_new: bool) -> dict[str, Any]:
        path, iteration = (
            checkpoints.relative_path(result.checkpoint),
            _iteration(result.metrics, track.iteration),
        )
        files = uploads.take_sizes(result.checkpoint) or (self._record.experiment / path).sizes()
        if not files and not self._record.experiment.exists(path):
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
    except (TypeError, ValueError):
        return default
