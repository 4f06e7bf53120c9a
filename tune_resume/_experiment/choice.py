"""Chooses one checkpoint of an experiment, as the loaders, a rewind and a fork all do."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from tune_resume._common.nested import flattened
from tune_resume._common.wording import listed, option, spelled
from tune_resume._experiment.catalog import Catalog, SavedCheckpoint, TrialEntry
from tune_resume.errors import ResumeError, did_you_mean

T = TypeVar("T")


@dataclass(frozen=True)
class CheckpointChoice:
    """The arguments that choose a checkpoint, as `load_algorithm` describes them."""

    trial: str | None = None
    checkpoint: str | int = "latest"
    metric: str | None = None
    mode: str | None = None

    def __post_init__(self) -> None:
        is_number = isinstance(self.checkpoint, numbers.Integral) and not isinstance(self.checkpoint, bool)
        if not is_number and self.checkpoint not in ("latest", "best"):
            advice = "Pass 'latest', 'best' or an iteration as a number."
            raise ResumeError(f"checkpoint={self.checkpoint!r} is unknown. {advice}")
        if self.mode not in (None, "min", "max"):
            raise ResumeError(f"mode={self.mode!r} is unknown. Pass 'min' or 'max'.")

    def trial_in(self, catalog: Catalog) -> TrialEntry:
        """Return the chosen trial, or raise a `ResumeError` that lists those which exist."""
        wanted = self.trial
        trials = catalog.trials
        if wanted in (None, "best") and len(trials) == 1:
            return trials[0]

        if wanted == "best" or (wanted is None and all(self._metric_and_mode(catalog))):
            usable = [trial for trial in trials if trial.checkpoints]
            if not usable:
                raise ResumeError(
                    f"No trial of {catalog.folder} has a complete checkpoint. Resume it until one has."
                )
            if self.checkpoint == "best":
                results = [(trial, saved.metrics) for trial in usable for saved in trial.checkpoints]
            else:
                results = [(trial, trial.last_result) for trial in usable]
            return self._best(results, "trial", catalog)

        for trial in trials:
            if wanted in (trial.id, trial.folder):
                return trial

        hint = did_you_mean(str(wanted), [trial.id for trial in trials])
        fault = f"has no trial {wanted!r}.{hint}" if wanted else f"has {len(trials)} trials."
        best = spelled("trial='best'", "--trial best")
        text = (
            f"{catalog.folder} {fault} Pass {option('trial')} with one of these ids, or {best} with "
            f"{option('metric')} and {option('mode')}:"
        )
        raise ResumeError(listed(text, [f"{trial.id}  {trial.folder}" for trial in trials]))

    def checkpoint_in(self, catalog: Catalog) -> tuple[TrialEntry, SavedCheckpoint]:
        """Return the chosen trial and checkpoint, or raise a `ResumeError` that lists those which exist."""
        trial = self.trial_in(catalog)
        if not trial.checkpoints:
            advice = "Choose another trial, or resume it until it has one."
            raise ResumeError(f"Trial {trial.id} has no complete checkpoint. {advice}")

        wanted = self.checkpoint
        if wanted == "latest":
            return trial, trial.checkpoints[-1]
        if wanted == "best":
            results = [(saved, saved.metrics) for saved in trial.checkpoints]
            return trial, self._best(results, "checkpoint", catalog)

        by_iteration = {saved.metrics.get("training_iteration"): saved for saved in trial.checkpoints}
        if wanted in by_iteration:
            return trial, by_iteration[wanted]
        advice = "Their iterations were not recorded: pass a checkpoint's folder."
        if known := ", ".join(str(iteration) for iteration in by_iteration if iteration is not None):
            advice = f"Choose from {known}."
        raise ResumeError(f"Trial {trial.id} has no checkpoint at iteration {wanted}. {advice}")

    def _metric_and_mode(self, catalog: Catalog) -> tuple[str | None, str | None]:
        return self.metric or catalog.metric, self.mode or catalog.mode

    def _best(self, results: list[tuple[T, Mapping[str, object]]], what: str, catalog: Catalog) -> T:
        """Return the candidate with the best result. `what` names the kind of candidate in an error."""
        metric, mode = self._metric_and_mode(catalog)
        if not metric or not mode:
            raise ResumeError(
                f"The best {what} needs {option('metric')} and {option('mode')}, and the experiment does "
                "not set both. Pass them."
            )

        scored = []
        for candidate, result in results:
            value = flattened(result).get(metric)
            if isinstance(value, int | float) and not math.isnan(value):
                scored.append((value if mode == "max" else -value, candidate))
        if scored:
            return max(scored, key=lambda pair: pair[0])[1]

        known = []
        for _, result in results:
            known += [key for key, value in flattened(result).items() if value != {}]
        hint = did_you_mean(metric, known)
        raise ResumeError(f"No {what} has a number for {metric!r}.{hint} Pass another {option('metric')}.")
