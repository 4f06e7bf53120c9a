"""Choose a checkpoint of an experiment, and restore the code that wrote it."""

import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pyarrow.fs import FileSystem

from tune_resume._environment.packages import has_met_other_ray
from tune_resume._environment.withholding import secrets_of
from tune_resume._experiment.catalog import Catalog, trial_from_files
from tune_resume._experiment.choice import CheckpointChoice
from tune_resume._experiment.launches import launch_of_trial
from tune_resume._experiment.locate import enclosing_experiment, find_experiment, is_experiment
from tune_resume._experiment.summary import read_journal
from tune_resume._plan.lacking_secrets import problems_with
from tune_resume._plan.problems import refuse_over
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.record import Record
from tune_resume._record.source import Source
from tune_resume._rllib.loading.internals import is_checkpoint
from tune_resume._rllib.state import filters
from tune_resume._secrets import references
from tune_resume.errors import ResumeError


@dataclass(frozen=True)
class SelectedCheckpoint:
    """A checkpoint's folder, with the experiment that it belongs to."""

    folder: Folder
    experiment: Folder | None  # None if the checkpoint was copied out of its experiment
    launch: int | None = None

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[Path]:
        """Yield the checkpoint as a local folder, which is a temporary copy if the storage is remote."""
        if self.folder.is_local:
            yield Path(self.folder.root)
            return
        with tempfile.TemporaryDirectory() as copy:
            for name in self.folder.sizes():
                check_stays_inside(name)
                target = Path(copy, name)
                target.parent.mkdir(parents=True, exist_ok=True)
                with self.folder.open(name) as stream, open(target, "wb") as file:
                    shutil.copyfileobj(stream, file)
            yield Path(copy)

    @contextlib.contextmanager
    def recorded_code(self, is_of_other_python: bool = False) -> Iterator[None]:
        """Add the recorded source and registrations for a block, where this process has none of its own."""
        from tune_resume._pickles.other_python import compiling_again
        from tune_resume._worker.bundle import Bundle

        recorded = self.recorded
        with contextlib.ExitStack() as exits:
            if is_of_other_python:
                exits.enter_context(compiling_again(_files_of(*recorded) if recorded else {}))
            if recorded:
                bundle = Bundle.of(*recorded)
                exits.enter_context((bundle.pickled_again() if is_of_other_python else bundle).borrowed())
            yield

    @functools.cached_property
    def attempts(self) -> list[Attempt]:
        """Return the attempt that saved the checkpoint and the one whose code loads it, if they are known."""
        record = self._record
        if not record or not self.recorded:
            return []
        loader, _ = self.recorded
        if not has_met_other_ray(record.attempts):  # then the journal need not be read
            return [loader]
        number = read_journal(record).savers.get(self._path)
        return [*(attempt for attempt in record.attempts if attempt.number == number), loader]

    def with_secrets(self, state: Path) -> contextlib.AbstractContextManager[object]:
        """Have the experiment's secrets filled in for a block. Refuses if the carried `state` lacks one."""
        attempt, _ = self.recorded or (Attempt(), None)
        secrets = secrets_of(attempt, self.folder)
        names = references.names_in(state.read_bytes()) if state.exists() else set()
        for name in names - secrets.places.keys():  # the checkpoint was copied out of its experiment
            if name in os.environ:
                secrets.add(name, os.environ[name], references.Place(is_hidden=True))
        refuse_over(problems_with(dict.fromkeys(names, "the checkpoint holds it"), secrets))
        return references.using(secrets)

    def apply_record(self) -> type | None:
        """Put the recorded source, registrations and artifacts in force, and return the trainable's class."""
        from tune_resume._pickles.store import PickleStore
        from tune_resume._ray.registry import trainable_class
        from tune_resume._worker.bundle import Bundle

        recorded = self.recorded
        if not recorded:
            return None
        attempt, blobs = recorded
        Bundle.of(attempt, blobs, needed=("registry", "trainable")).apply_everywhere(filters.keep_syncing)

        trainable = PickleStore(blobs, attempt.parts).get("trainable", dry=True)
        if isinstance(trainable, str):
            trainable = trainable_class(trainable)
        return trainable if isinstance(trainable, type) else None

    @functools.cached_property
    def recorded(self) -> tuple[Attempt, Blobs] | None:
        """Return the attempt whose code loads this checkpoint, and the record's blobs."""
        record = self._record
        if not record:
            return None
        if not record.latest.loop:  # only a loop's checkpoint needs the journal to find its attempt
            return record.latest, record.blobs
        return read_journal(record).attempt_for(self._path), record.blobs

    @functools.cached_property
    def _record(self) -> Record | None:
        return Record.read(self.experiment, self.launch) if self.experiment else None

    @property
    def _path(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"


def _files_of(attempt: Attempt, blobs: Blobs) -> dict[str, bytes]:
    """Return the recorded Python files by name."""
    contents = (entry for digest in attempt.sources for entry in Source.read(digest, blobs).contents(blobs))
    return {name: data for name, data, _ in contents if name.endswith(".py")}


def select(
    path: str | os.PathLike[str],
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: FileSystem | None = None,
    launch: int | None = None,
) -> SelectedCheckpoint:
    """Find the checkpoint that the arguments of `load_algorithm` choose.

    `path` is the folder of a checkpoint, of a trial or of an experiment.
    """
    choice = CheckpointChoice(trial, checkpoint, metric, mode)
    folder = Folder.at(path, storage_filesystem)
    names = folder.names()
    if is_checkpoint(names) or (names and re.fullmatch(r"checkpoint_\d+", folder.name)):
        if trial is not None or checkpoint != "latest" or launch is not None:
            raise ResumeError(
                f"{folder} is one checkpoint, so launch=, trial= and checkpoint= have nothing to choose "
                "from. Pass the experiment's folder."
            )
        experiment = enclosing_experiment(folder)
        if experiment:
            launch = launch_of_trial(experiment, folder.parent.name)
        return SelectedCheckpoint(folder, experiment, launch)

    has_results = any(name == "result.json" or name.startswith("checkpoint_") for name in names)
    if has_results and not is_experiment(folder):  # a trial's folder
        experiment = enclosing_experiment(folder)
        if experiment and launch is None:
            launch = launch_of_trial(experiment, folder.name)
        catalog = Catalog.read(experiment, launch) if experiment else Catalog(folder.parent, [])
        root = catalog.folder if folder.parent == experiment else folder.parent
        entries = [entry for entry in catalog.trials if entry.folder == folder.name]
        catalog = replace(catalog, folder=folder, trials=entries or [trial_from_files(folder)])
    else:
        experiment = find_experiment(path, storage_filesystem)
        catalog = Catalog.read(experiment, launch)
        root = catalog.folder

    _, saved = choice.checkpoint_in(catalog)
    return SelectedCheckpoint(root / saved.path, experiment, launch)
