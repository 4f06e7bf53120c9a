"""This module decides when a trial saves an extra checkpoint, and when its old checkpoints are deleted."""

import contextlib
import logging
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from pyarrow.fs import FileSystem

from tune_resume._checkpoints.names import PIECES, index_of
from tune_resume._checkpoints.retention import TrialPieces, free_bytes
from tune_resume._checkpoints.state_files import carries_state
from tune_resume._experiment.trial_status import RETURNS, number_at
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray import trainables, trials
from tune_resume._ray.hook import ClusterKV
from tune_resume._ray.protocols import Checkpoint, Trial
from tune_resume._ray.trials import relative_path
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._worker import piece_marks

logger = logging.getLogger(__name__)

EXTRAS_KEPT = 2
TRIES_BEFORE_A_STOP = 4


def _numbers_in(folder: str, paths: Iterable[str]) -> set[int]:
    return {index_of(path) for path in paths if path.startswith(f"{folder}/")}


def _best_checkpoints(trial: Trial, score: tuple[str, str]) -> Iterator[str]:
    """Yield the paths of the best checkpoints by the experiment's metric and by `CheckpointConfig`'s.

    If neither names a metric, the episode return is used.
    """
    scores = [pair for pair in (score, trials.checkpoint_score(trial)) if all(pair)]
    for metric, mode in scores or [(name, "max") for name in RETURNS]:
        scored = []
        for result in trials.tracked_checkpoints(trial):
            value = number_at(result.metrics or {}, metric)
            if value is not None and result.checkpoint:
                scored.append((value, result.checkpoint))
        if scored:
            best = max if mode == "max" else min
            yield relative_path(best(scored, key=lambda pair: pair[0])[1])


class CheckpointRetention:
    """Decides on extra checkpoints, by the clock and before a stop, and delays the deletion of old ones."""

    def __init__(self, experiment: Folder, attempt: Attempt, kv: ClusterKV) -> None:
        self._experiment = experiment
        self._every_s = attempt.options["checkpoint_every_s"]
        self._keeps_all = attempt.options["keep_all_state"]
        self._carries_state = attempt.options["state"] != "off"
        self._score = attempt.run.metric, attempt.run.mode
        self._kv = kv
        self._last_save: dict[str, float] = {}
        self._failures = Counter[str]()  # of each trial's saves in a row
        self._flushed: dict[str, dict[str, int]] = {}  # the files in each trial's folder, with their sizes
        self._extras: dict[str, list[str]] = defaultdict(list)
        self._can_save: dict[str, bool] = {}
        self._outdated: list[Folder] = []
        self._saved_folders: list[str] = []  # of the trials that have saved since the last commit
        self._deletions = deque[tuple[int, partial[None]]]()  # each with the entry that it waits for
        self._spared = defaultdict[str, list[Folder]](list)  # by trial: outdated, but the last whole one
        self._protected: dict[str, list[int]] = {}  # by trial, the checkpoints that keep their large parts
        self._has_large_parts = False
        self.in_use: Callable[[], Iterable[Checkpoint]] = tuple  # checkpoints that a trial may yet restore
        self.resumable: set[str] = set()  # the trials whose function has begun a loop around `resumable`

    def can_save(self, trial: Trial) -> bool:
        """Tell whether a trial saves when it is asked to: a function around `resumable`, or most classes."""
        name = trial.trainable_name
        if name not in self._can_save:
            self._can_save[name] = trainables.saves_when_asked(trial.get_trainable_cls(), self._carries_state)
        return self._can_save[name] or trial.trial_id in self.resumable

    def start_clock(self, trial: Trial) -> None:
        self._last_save[trial.trial_id] = time.monotonic()

    def is_due(self, trial: Trial) -> bool:
        """Tell whether a save is due by the clock. A failed save is due again after a pause."""
        has_own_times = trial.checkpoint_freq or trial.trial_id in self.resumable
        wait_s = math.inf if self._every_s is None or has_own_times else self._every_s
        if failures := self._failures[trial.trial_id]:
            wait_s = min(wait_s, 2 ** (failures - 1))
        return time.monotonic() - self._last_save[trial.trial_id] >= wait_s

    def note_save(self, trial: Trial) -> None:
        self.start_clock(trial)
        del self._failures[trial.trial_id]

    def note_failure(self, trial: Trial) -> bool:
        """Count a save of ours that has failed, and tell whether it is the first in a row."""
        self.start_clock(trial)
        self._failures[trial.trial_id] += 1
        return self._failures[trial.trial_id] == 1

    def delays_stop(self, trial: Trial) -> bool:
        """Tell whether a trial's last save has failed, and a stop should wait for another try."""
        return 0 < self._failures[trial.trial_id] < TRIES_BEFORE_A_STOP

    def add_extra(self, trial: Trial, path: str) -> None:
        extras = self._extras[trial.trial_id]
        extras.append(path)
        self._outdated += [self._experiment / old for old in extras[:-EXTRAS_KEPT]]
        del extras[:-EXTRAS_KEPT]

    def registering(self, trial: Trial, is_extra: bool = False) -> contextlib.AbstractContextManager[None]:
        """Hold the deletions that Ray makes as it registers a checkpoint, until the journal has the new one.

        An extra checkpoint is not ranked, so it affects neither `num_to_keep` nor the best checkpoint.
        """
        self._outdated += self._spared.pop(trials.folder_of(trial), [])
        return trials.registering(trial, not is_extra, self._hold)

    @contextlib.contextmanager
    def restoring(self, trial: Trial, plan: TrialPlan) -> Iterator[None]:
        """Take over a trial's extra checkpoints, and hold deletions while the others are registered."""
        for point in plan.own_checkpoints:
            if point.extra:
                self.add_extra(trial, str(point.checkpoint))
        with self.registering(trial):
            yield
        if any(carries_state(point.files) for point in plan.checkpoints):
            self._protect(trial)

    def _hold(self, fs: FileSystem, fs_path: str) -> None:
        self._outdated.append(Folder(fs, fs_path))

    def note_registered(self, trial: Trial) -> None:
        """Have a trial's pieces kept within their limit, once the journal has its new checkpoint."""
        self._has_large_parts = self._has_large_parts or piece_marks.has_pieces(self._kv)
        if self._has_large_parts:
            self._protect(trial)
            self._saved_folders.append(trials.folder_of(trial))

    def _protect(self, trial: Trial) -> None:
        folder = trials.folder_of(trial)
        paths = [*_best_checkpoints(trial, self._score), *self._extras[trial.trial_id]]
        numbers = sorted(_numbers_in(folder, paths))
        if numbers != self._protected.get(folder, []):
            self._protected[folder] = numbers
            piece_marks.protect(self._kv, folder, numbers)

    def delete_outdated(self, journal: JournalWriter) -> None:
        """Delete the checkpoints whose successors the journal has stored. Call this after a commit."""
        steps = [partial(self._delete, folder) for folder in self._outdated]
        if not self._keeps_all:
            steps += [partial(self._keep_in_limit, folder) for folder in self._saved_folders]
        self._deletions += ((journal.next_entry - 1, step) for step in steps)
        self._outdated.clear()
        self._saved_folders.clear()

        while self._deletions and journal.has_stored(self._deletions[0][0]):
            _, step = self._deletions.popleft()
            try:
                step(journal)
            except Exception as error:  # a custom filesystem may raise anything
                logger.warning("Cannot delete the old checkpoint %s: %s", *step.args, error)

    def _delete(self, checkpoint: Folder, journal: JournalWriter) -> None:
        trial = checkpoint.parent
        pieces = TrialPieces(trial) if self._carries_state else None
        number = index_of(checkpoint.name)
        is_last_whole = pieces and pieces.is_last_before_partial(number)
        # The next save needs twice its size, since Tune writes a checkpoint and then copies it.
        if is_last_whole and free_bytes(trial) > 2 * sum(checkpoint.sizes().values()):
            self._spared[trial.name].append(checkpoint)
            return

        self._flush(trial, excluded=checkpoint.name)
        journal.flush()
        checkpoint.delete_tree()
        if pieces:
            pieces.forget(number)
            pieces.free()

    def _keep_in_limit(self, folder: str, journal: JournalWriter) -> None:
        def protected() -> set[int]:
            return {*self._protected.get(folder, ()), *_numbers_in(folder, map(relative_path, self.in_use()))}

        pieces = TrialPieces(self._experiment / folder)
        if numbers := pieces.over_limit(protected):
            self._flush(pieces.trial)
            journal.flush()
            pieces.give_up(numbers)

    def _flush(self, trial: Folder, excluded: str = "") -> None:
        """Flush the checkpoints and pieces that stay, so that a power cut cannot take them too."""
        if not trial.is_local:
            return
        staying = [name for name in trial.names() if index_of(name) >= 0 and name != excluded]
        sizes = {}
        for folder in (*staying, PIECES):
            for name, size in (trial / folder).sizes().items():
                sizes[f"{trial.name}/{folder}/{name}"] = size

        before = self._flushed.get(trial.name, {})
        trial.parent.flush(name for name in sizes if sizes[name] != before.get(name))
        self._flushed[trial.name] = sizes
