"""Choose a checkpoint of an experiment, and bring back the code that wrote it."""

import contextlib
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pyarrow.fs import FileSystem

from tune_resume._common.nested import flattened
from tune_resume._common.wording import listed
from tune_resume._plan.catalog import Saved, TrialEntry, catalog, trial_from_files
from tune_resume._plan.locate import enclosing_experiment, find_experiment, is_experiment
from tune_resume._record.folder import Folder
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.record import Record
from tune_resume._rllib.loading.internals import is_checkpoint
from tune_resume._rllib.state import filters
from tune_resume.errors import ResumeError, did_you_mean

T = TypeVar("T")


@dataclass(frozen=True)
class Selected:
    """A checkpoint's folder, and its experiment unless it was copied out of that."""

    folder: Folder
    experiment: Folder | None

    @contextlib.contextmanager
    def directory(self) -> Iterator[Path]:
        """Yield the checkpoint as a local folder, which is a temporary copy if the storage is remote."""
        if self.folder.is_local:
            yield Path(self.folder.root)
            return
        with tempfile.TemporaryDirectory() as copy:
            for name in self.folder.sizes():
                check_stays_inside(name)
                Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
                with self.folder.open(name) as stream, open(Path(copy, name), "wb") as file:
                    shutil.copyfileobj(stream, file)
            yield Path(copy)

    def borrowed(self) -> contextlib.AbstractContextManager[None]:
        """Add the recorded source and registrations for a block, where this process has none of its own."""
        from tune_resume._worker.bundle import Bundle

        record = self.experiment and Record.read(self.experiment)
        return Bundle.of(record.latest, record.blobs).borrowed() if record else contextlib.nullcontext()

    def apply_record(self) -> type | None:
        """Put the recorded source, registrations and artifacts in force, and return the trainable's class."""
        from tune_resume._pickles.store import PickleStore
        from tune_resume._ray.registry import trainable_class
        from tune_resume._worker.bundle import Bundle

        record = self.experiment and Record.read(self.experiment)
        if not record:
            return None
        Bundle.of(record.latest, record.blobs).apply_everywhere(filters.keep_syncing)
        trainable = PickleStore(record.blobs, record.latest.parts).get("trainable", dry=True)
        trainable = trainable_class(trainable) if isinstance(trainable, str) else trainable
        return trainable if isinstance(trainable, type) else None


def select(
    path: str | os.PathLike[str],
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: FileSystem | None = None,
) -> Selected:
    """Find the checkpoint that the arguments of `load_algorithm` choose."""
    if checkpoint not in ("latest", "best") and type(checkpoint) is not int:
        advice = "Pass 'latest', 'best' or an iteration as a number."
        raise ResumeError(f"checkpoint={checkpoint!r} is unknown. {advice}")
    if mode not in (None, "min", "max"):
        raise ResumeError(f"mode={mode!r} is unknown. Pass 'min' or 'max'.")
    folder = Folder.at(path, storage_filesystem)
    names = folder.names()
    if is_checkpoint(names) or (names and re.fullmatch(r"checkpoint_\d+", folder.name)):
        if trial is not None or checkpoint != "latest":
            raise ResumeError(
                f"{folder} is one checkpoint, so trial= and checkpoint= have nothing to choose from. "
                "Pass the experiment's folder."
            )
        return Selected(folder, enclosing_experiment(folder))
    has_results = any(name == "result.json" or name.startswith("checkpoint_") for name in names)
    is_trial = has_results and not is_experiment(folder)
    experiment = enclosing_experiment(folder) if is_trial else find_experiment(path, storage_filesystem)
    trials, default_metric, default_mode = catalog(experiment) if experiment else ([], None, None)
    if is_trial:
        trials = [entry for entry in trials if entry.folder == folder.name] or [trial_from_files(folder)]
    score = _Score(metric or default_metric, mode or default_mode)
    chosen = _choose_trial(trials, trial, checkpoint, score, folder)
    root = folder.parent if is_trial else folder
    return Selected(root / _choose_checkpoint(chosen, checkpoint, score).path, experiment)


@dataclass(frozen=True)
class _Score:
    """The ranking of results by a metric."""

    metric: str | None
    mode: str | None

    def of(self, metrics: Mapping[str, object]) -> float | None:
        value = flattened(metrics).get(self.metric or "")
        if not isinstance(value, int | float) or math.isnan(value):
            return None
        return value if self.mode == "max" else -value

    def best(self, candidates: list[tuple[T, Mapping[str, object]]], what: str) -> T:
        if not self.metric or not self.mode:
            raise ResumeError(
                f"The best {what} needs metric= and mode=, and the experiment does not set both. Pass them."
            )
        scored = [(score, item) for item, metrics in candidates if (score := self.of(metrics)) is not None]
        if not scored:
            known = {key for _, row in candidates for key, value in flattened(row).items() if value != {}}
            hint = did_you_mean(self.metric, known)
            raise ResumeError(f"No {what} has a number for {self.metric!r}.{hint} Pass another metric=.")
        return max(scored, key=lambda pair: pair[0])[1]


def _choose_trial(
    trials: list[TrialEntry], wanted: str | None, checkpoint: str | int, score: _Score, folder: Folder
) -> TrialEntry:
    if wanted is None and len(trials) == 1:
        return trials[0]
    if wanted == "best" or (wanted is None and score.metric and score.mode):
        usable = [trial for trial in trials if trial.checkpoints]
        if not usable:
            raise ResumeError(f"No trial of {folder} has a complete checkpoint. Resume it until one has.")
        if checkpoint == "best":
            return score.best([(t, saved.metrics) for t in usable for saved in t.checkpoints], "trial")
        return score.best([(trial, trial.last_result) for trial in usable], "trial")
    if named := [trial for trial in trials if wanted in (trial.id, trial.folder)]:
        return named[0]
    hint = did_you_mean(str(wanted), [trial.id for trial in trials])
    fault = f"has no trial {wanted!r}.{hint}" if wanted else f"has {len(trials)} trials."
    advice = "Pass trial= with one of these ids, or trial='best' with metric= and mode=:"
    raise ResumeError(listed(f"{folder} {fault} {advice}", [f"{t.id}  {t.folder}" for t in trials]))


def _choose_checkpoint(trial: TrialEntry, wanted: str | int, score: _Score) -> Saved:
    if not trial.checkpoints:
        advice = "Choose another trial, or resume it until it has one."
        raise ResumeError(f"Trial {trial.id} has no complete checkpoint. {advice}")
    if wanted == "latest":
        return trial.checkpoints[-1]
    if wanted == "best":
        return score.best([(saved, saved.metrics) for saved in trial.checkpoints], "checkpoint")
    by_iteration = {saved.metrics.get("training_iteration"): saved for saved in trial.checkpoints}
    if wanted not in by_iteration:
        known = ", ".join(str(iteration) for iteration in by_iteration if iteration is not None)
        unknown = "Their iterations were not recorded: pass a checkpoint's folder."
        advice = f"Choose from {known}." if known else unknown
        raise ResumeError(f"Trial {trial.id} has no checkpoint at iteration {wanted}. {advice}")
    return by_iteration[wanted]
