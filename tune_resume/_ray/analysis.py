"""Tune's analysis of trials that come from the journal, with no cluster and without Tune's own files."""

import copy
import tempfile
from collections.abc import Callable, Mapping
from typing import cast

import pandas
from pyarrow.fs import FileSystem, LocalFileSystem
from ray import tune
from ray.train._internal.storage import StorageContext
from ray.tune.experiment import Trial

from tune_resume._ray import protocols


def storage_to_read(parent: str, name: str, filesystem: FileSystem) -> StorageContext:
    """Return an experiment's storage. It is made elsewhere, since making one writes into its folder."""
    with tempfile.TemporaryDirectory() as elsewhere:
        storage = StorageContext(elsewhere, name, storage_filesystem=LocalFileSystem())
    storage.storage_fs_path = parent
    storage.storage_filesystem = filesystem
    return storage


def trial_to_read(trainable: str, name: str, storage: StorageContext, **arguments: object) -> protocols.Trial:
    """Return a trial that cannot run, and needs no registered trainable. `arguments` are those of `Trial`."""
    trial = Trial(trainable, storage=copy.copy(storage), stub=True, **arguments)
    trial.custom_trial_name = name
    return cast(protocols.Trial, trial)


class Analysis(tune.ExperimentAnalysis):  # type: ignore[misc]
    """An `ExperimentAnalysis` that gets each trial's history by calling `rows_of` with its id."""

    def __init__(
        self,
        storage: StorageContext,
        trials: list[protocols.Trial],
        rows_of: Callable[[str], list[Mapping[str, object]]],
        **defaults: str | None,
    ) -> None:
        self._rows_of = rows_of
        unread = f"{storage.experiment_fs_path}/experiment_state.json"  # or Tune would look for one
        super().__init__(unread, storage_filesystem=storage.storage_filesystem, trials=trials, **defaults)

    def _load_trials(self) -> list[Trial]:
        return []

    def _fetch_trial_dataframe(self, trial: Trial) -> pandas.DataFrame:
        return pandas.json_normalize(self._rows_of(trial.trial_id), sep="/")
