"""A trial's checkpoints: where they are, the extra ones that we take, and when old ones are deleted."""

import contextlib
import logging
import math
import time
from collections import Counter, defaultdict, deque

from pyarrow.fs import FileSystem
from ray import tune
from ray.tune.trainable import FunctionTrainable

from tune_resume._plan.carried import free_pieces, is_last_before_partial
from tune_resume._plan.checkpoint_names import PIECES, index_of
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray import trials
from tune_resume._ray.protocols import Checkpoint, Trial
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter

logger = logging.getLogger(__name__)

EXTRAS_KEPT = 2
TRIES_BEFORE_A_STOP = 4


def relative_path(checkpoint: Checkpoint) -> str:
    """Return a checkpoint's path within its experiment."""
    return "/".join(str(checkpoint.path).replace("\\", "/").rstrip("/").split("/")[-2:])


def checkpoint_at(experiment: Folder, path: str) -> object:
    return trials.Checkpoint(experiment.path(path), filesystem=experiment.filesystem)


class CheckpointKeeper:
    """Decides on extra checkpoints, by the clock and before a stop, and delays the deletion of old ones."""

    def __init__(self, experiment: Folder, every_s: float | None) -> None:
        self._experiment = experiment
        self._every_s = every_s
        self._last_save: dict[str, float] = {}
        self._failures = Counter[str]()  # of each trial's saves in a row
        self._flushed: dict[str, dict[str, int]] = {}  # the files in each trial's folder, with their sizes
        self._extras: dict[str, list[str]] = defaultdict(list)
        self._can_save: dict[str, bool] = {}
        self._outdated: list[Folder] = []
        self._doomed = deque[tuple[int, Folder]]()  # each with the entry that it waits for
        self._spared: list[Folder] = []  # outdated, but the last whole ones of their trials
        self._has_pieces = False  # a function trainable never has, and looking costs a request
        self.saving_extra: set[str] = set()

    def can_save(self, trial: Trial) -> bool:
        """Tell whether a trial is a class that can save and load."""
        name = trial.trainable_name
        if name not in self._can_save:
            cls = trial.get_trainable_cls()
            methods = ("save_checkpoint", "load_checkpoint")
            is_class = not issubclass(cls, FunctionTrainable)
            has_own = all(getattr(cls, method) is not getattr(tune.Trainable, method) for method in methods)
            self._can_save[name] = is_class and has_own
        return self._can_save[name]

    def start_clock(self, trial: Trial) -> None:
        self._last_save[trial.trial_id] = time.monotonic()

    def is_due(self, trial: Trial) -> bool:
        """Tell whether a save is due by the clock. One that has failed is due again after a pause."""
        wait_s = math.inf if self._every_s is None or trial.checkpoint_freq else self._every_s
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

        An extra one is not ranked, so `num_to_keep` and the best checkpoint are as they would be without it.
        """
        self._has_pieces |= self.can_save(trial)
        self._outdated += self._spared
        self._spared.clear()
        return trials.registering(trial, not is_extra, self._hold)

    def restoring(self, trial: Trial, plan: TrialPlan) -> contextlib.AbstractContextManager[None]:
        """Take over a trial's extra checkpoints, and hold deletions while the others are registered."""
        for point in plan.own_checkpoints:
            if point.extra:
                self.add_extra(trial, str(point.checkpoint))
        return self.registering(trial)

    def _hold(self, fs: FileSystem, fs_path: str) -> None:
        self._outdated.append(Folder(fs, fs_path))

    def delete_outdated(self, journal: JournalWriter) -> None:
        """Delete the checkpoints whose successors the journal has stored. Call it after a commit."""
        self._doomed += ((journal.next_entry - 1, folder) for folder in self._outdated)
        self._outdated.clear()
        while self._doomed and journal.has_stored(self._doomed[0][0]):
            _, folder = self._doomed.popleft()
            try:
                if self._has_pieces and is_last_before_partial(folder):
                    self._spared.append(folder)
                    continue
                self._flush_others(folder)
                journal.flush()
                folder.delete_tree()
                if self._has_pieces:
                    free_pieces(folder.parent)
            except Exception as error:  # a custom filesystem may raise anything
                logger.warning("Cannot delete the old checkpoint %s: %s", folder, error)

    def _flush_others(self, outdated: Folder) -> None:
        """Flush the checkpoints and pieces that stay, so that a power cut cannot take them with this one."""
        if not outdated.is_local:
            return
        trial = outdated.parent
        staying = [name for name in trial.names() if index_of(name) >= 0 and name != outdated.name]
        sizes = {
            f"{trial.name}/{folder}/{name}": size
            for folder in (*staying, PIECES)
            for name, size in (trial / folder).sizes().items()
        }
        before = self._flushed.get(trial.name, {})
        trial.parent.flush(name for name in sizes if sizes[name] != before.get(name))
        self._flushed[trial.name] = sizes
