"""Ray's bookkeeping of a trial's checkpoints, and the extra ones that we take."""

from __future__ import annotations

import contextlib
import functools
import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ray import train, tune
from ray.train._internal import checkpoint_manager
from ray.train._internal.session import _TrainingResult
from ray.tune.trainable import FunctionTrainable

from tune_resume._ray.patches import replaced
from tune_resume._record.folder import Folder

logger = logging.getLogger(__name__)

Checkpoint = getattr(tune, "Checkpoint", None) or train.Checkpoint  # it moved to ray.tune after 2.8
EXTRAS_KEPT = 2


def relative_path(checkpoint: Any) -> str:
    return "/".join(str(checkpoint.path).replace("\\", "/").rstrip("/").split("/")[-2:])


def checkpoint_at(experiment: Folder, path: str) -> Any:
    return Checkpoint(experiment.path(path), filesystem=experiment.filesystem)


def result_at(experiment: Folder, path: str, metrics: dict[str, Any]) -> Any:
    return _TrainingResult(checkpoint=checkpoint_at(experiment, path), metrics=metrics)


def set_latest(trial: Any, result: Any) -> None:
    trial.run_metadata.checkpoint_manager._latest_checkpoint_result = result


class Checkpoints:
    def __init__(self, experiment: Folder, every_s: float | None) -> None:
        self._experiment = experiment
        self._every_s = every_s
        self._last_save: dict[str, float] = {}
        self._extras: dict[str, list[str]] = defaultdict(list)
        self._can_save: dict[str, bool] = {}
        self._outdated: list[Folder] = []
        self.saving_extra: set[str] = set()

    def can_save(self, trial: Any) -> bool:
        name = trial.trainable_name
        if name not in self._can_save:
            cls = trial.get_trainable_cls()
            methods = ("save_checkpoint", "load_checkpoint")
            is_class = not issubclass(cls, FunctionTrainable)
            self._can_save[name] = is_class and all(
                getattr(cls, m) is not getattr(tune.Trainable, m) for m in methods
            )
        return self._can_save[name]

    def start_clock(self, trial: Any) -> None:
        self._last_save[trial.trial_id] = time.monotonic()

    def is_due(self, trial: Any) -> bool:
        if self._every_s is None or trial.checkpoint_freq:
            return False
        return time.monotonic() - self._last_save[trial.trial_id] >= self._every_s

    def give_up(self, trial: Any, error: Exception) -> None:
        """The user did not ask for this checkpoint, so its failure must not be the trial's."""
        self.saving_extra.discard(trial.trial_id)
        self._can_save[trial.trainable_name] = False
        logger.warning("Trial %s failed to save, so it gets no more extra checkpoints: %s", trial, error)

    def add_extra(self, trial: Any, path: str) -> None:
        extras = self._extras[trial.trial_id]
        extras.append(path)
        self._outdated += [self._experiment / old for old in extras[:-EXTRAS_KEPT]]
        del extras[:-EXTRAS_KEPT]

    @contextlib.contextmanager
    def registering(self, trial: Any, is_extra: bool = False) -> Iterator[None]:
        """Ray deletes old checkpoints as it registers a new one: hold that until the journal has the new one.

        An extra one is not ranked, so `num_to_keep` and the best checkpoint are as they would be without it.
        """
        manager = trial.run_metadata.checkpoint_manager
        register = functools.partial(set_latest, trial) if is_extra else manager.register_checkpoint
        with (
            replaced(checkpoint_manager, "_delete_fs_path", self._hold),
            replaced(manager, "register_checkpoint", register),
        ):
            yield

    def _hold(self, fs: Any, fs_path: str) -> None:
        self._outdated.append(Folder(fs, fs_path))

    def delete_outdated(self) -> None:
        while self._outdated:
            folder = self._outdated.pop()
            try:
                folder.delete_tree()
            except Exception as error:  # a custom filesystem may raise anything
                logger.warning("Cannot delete the old checkpoint %s: %s", folder, error)
