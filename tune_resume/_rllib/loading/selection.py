"""Choose a checkpoint of an experiment, and bring back the code that wrote it."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tune_resume._plan.catalog import Saved, TrialEntry, catalog, trial_from_files
from tune_resume._plan.locate import enclosing_experiment, find_experiment, is_experiment
from tune_resume._record.folder import Folder
from tune_resume._record.paths import check_stays_inside
from tune_resume._record.record import Record
from tune_resume._rllib.state import filters
from tune_resume.errors import ResumeError, did_you_mean

T = TypeVar("T")
_MOST_LISTED = 20


@dataclass(frozen=True)
class Selected:
    folder: Folder
    experiment: Folder | None

    @property
    def description(self) -> str:
        return str(self.folder)

    @contextlib.contextmanager
    def directory(self) -> Iterator[Path]:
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
        """The recorded source and registrations for a while, in a process that has work of its own."""
        from tune_resume._worker.bundle import Bundle

        record = self.experiment and Record.read(self.experiment)
        return Bundle.of(record.latest, record.blobs).borrowed() if record else contextlib.nullcontext()

    def replay(self) -> type | None:
        """Put the recorded source, registrations and artifacts in force, and return the trainable's class."""
        from tune_resume._pickles.store import PickleStore
        from tune_resume._worker.bundle import Bundle

        record = self.experiment and Record.read(self.experiment)
        if not record:
            return None
        Bundle.of(record.latest, record.blobs).apply_everywhere(filters.keep_syncing)
        trainable = PickleStore(record.blobs, record.latest.parts).get("trainable", dry=True)
        if isinstance(trainable, str):
            from tune_resume._ray.registry import trainable_class

            trainable = trainable_class(trainable)
        return trainable if isinstance(trainable, type) else None


def select(
    path: str | os.PathLike[str],
    *,
    trial: str | None = None,
    checkpoint: str | int = "latest",
    metric: str | None = None,
    mode: str | None = None,
    storage_filesystem: Any = None,
) -> Selected:
    if checkpoint not in ("latest", "best") and type(checkpoint) is not int:
        raise ResumeError(
            f"checkpoint={checkpoint!r} is unknown. Pass 'latest', 'best' or an iteration as a number."
        )
    if mode not in (None, "min", "max"):
        raise ResumeError(f"mode={mode!r} is unknown. Pass 'min' or 'max'.")
    folder = Folder.at(path, storage_filesystem)
    names = folder.names()
    if names and (
        re.fullmatch(r"checkpoint_\d+", folder.name) or {"rllib_checkpoint.json", "metadata.json"} & {*names}
    ):
        if trial is not None or checkpoint != "latest":
            raise ResumeError(
                f"{folder} is one checkpoint, so trial= and checkpoint= have nothing to choose from. "
                "Pass the experiment's folder."
            )
        return Selected(folder, enclosing_experiment(folder))
    is_trial = not is_experiment(folder) and any(
        n == "result.json" or n.startswith("checkpoint_") for n in names
    )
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
    metric: str | None
    mode: str | None

    def of(self, metrics: Mapping[str, Any]) -> float | None:
        value = _flat(metrics).get(self.metric or "")
        if not isinstance(value, int | float) or math.isnan(value):
            return None
        return value if self.mode == "max" else -value

    def best(self, candidates: list[tuple[T, Mapping[str, Any]]], what: str) -> T:
        if not self.metric or not self.mode:
            raise ResumeError(
                f"The best {what} needs metric= and mode=, and the experiment does not set both. Pass them."
            )
        scored = [(score, item) for item, metrics in candidates if (score := self.of(metrics)) is not None]
        if not scored:
            known = {key for _, metrics in candidates for key in _flat(metrics)}
            raise ResumeError(
                f"No {what} has a number for {self.metric!r}.{did_you_mean(self.metric, known)} Pass "
                "another metric=."
            )
        return max(scored, key=lambda pair: pair[0])[1]


def _flat(metrics: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in metrics.items():
        flat.update(_flat(value, f"{prefix}{key}/") if isinstance(value, dict) else {f"{prefix}{key}": value})
    return flat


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
    fault = (
        f"has no trial {wanted!r}.{did_you_mean(str(wanted), [t.id for t in trials])}"
        if wanted
        else f"has {len(trials)} trials."
    )
    lines = [f"  {trial.id}  {trial.folder}" for trial in trials[:_MOST_LISTED]]
    more = [f"  and {len(trials) - _MOST_LISTED} more"] if len(trials) > _MOST_LISTED else []
    raise ResumeError(
        "\n".join(
            [
                f"{folder} {fault} Pass trial= with one of these ids, "
                "or trial='best' with metric= and mode=:",
                *lines,
                *more,
            ]
        )
    )


def _choose_checkpoint(trial: TrialEntry, wanted: str | int, score: _Score) -> Saved:
    if not trial.checkpoints:
        raise ResumeError(
            f"Trial {trial.id} has no complete checkpoint. Choose another trial, "
            "or resume it until it has one."
        )
    if wanted == "latest":
        return trial.checkpoints[-1]
    if wanted == "best":
        return score.best([(saved, saved.metrics) for saved in trial.checkpoints], "checkpoint")
    by_iteration = {saved.metrics.get("training_iteration"): saved for saved in trial.checkpoints}
    if wanted not in by_iteration:
        known = ", ".join(str(iteration) for iteration in by_iteration if iteration is not None)
        remedy = (
            f"Choose from {known}."
            if known
            else "Their iterations were not recorded: pass a checkpoint's folder."
        )
        raise ResumeError(f"Trial {trial.id} has no checkpoint at iteration {wanted}. {remedy}")
    return by_iteration[wanted]
