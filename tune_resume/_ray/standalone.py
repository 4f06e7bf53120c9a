"""A `Trial` that no controller runs, so that Ray stores, ranks and logs for a hand-written loop too."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

from pyarrow.fs import FileSystem
from ray import train, tune
from ray.train._internal.storage import StorageContext
from ray.tune.experiment import Trial

from tune_resume._ray.patches import patched

_CheckpointConfig = getattr(tune, "CheckpointConfig", None) or train.CheckpointConfig


def storage_at(parent: str, name: str, filesystem: FileSystem) -> StorageContext:
    """Return an experiment's storage. This writes Tune's marker into its folder."""
    return StorageContext(parent, name, storage_filesystem=filesystem)


class StandaloneTrial(Trial):  # type: ignore[misc]
    """The trial of a trainable in this process. Tune's loggers write to `log_folder`."""

    def __init__(
        self,
        cls: type,
        config: dict[str, Any],
        trial_id: str,
        folder: str,
        storage: StorageContext,
        log_folder: str,
        **checkpoints: int | None,
    ) -> None:
        super().__init__(
            cls.__name__,
            config=config,
            trial_id=trial_id,
            storage=storage,
            checkpoint_config=_CheckpointConfig(**checkpoints),
            stub=True,
        )
        self._cls = cls
        self._log_folder = log_folder
        self.custom_trial_name = self.relative_logdir = self.storage.trial_dir_name = folder

    @property
    def local_path(self) -> str:
        return self._log_folder

    def get_trainable_cls(self) -> type:
        return self._cls

    @contextlib.contextmanager
    def storing(self, trainable: object) -> Iterator[None]:
        """Give the trainable this trial's storage for a block. Outside one, its saves are the user's own."""
        with patched(trainable, "_storage", lambda _: copy.copy(self.storage)):
            yield
