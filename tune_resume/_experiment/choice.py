"""Choose one checkpoint of an experiment, as the loaders, a rewind and a fork all do."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from tune_resume._common.nested import flattened
from tune_resume._common.wording import listed, option, spelled
from tune_resume._experiment.catalog import Catalog, Saved, TrialEntry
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
        return _choose_trial(catalog, self.trial, self.checkpoint, self._score(catalog))

    def checkpoint_in(self, catalog: Catalog) -> tuple[TrialEntry, Saved]:
        """Return the chosen trial and checkpoint, or raise a `ResumeError` that lists those which exist."""
        trial = self.trial_in(catalog)
        return trial, _choose_checkpoint(trial, self.checkpoint, self._score(catalog))

    def _score(self, catalog: Catalog) -> "_Score":
        return _Score(self.metric or catalog.metric, self.mode or catalog.mode)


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
                f"The best {what} needs {option('metric')} and {option('mode')}, and the experiment does "
                "not set both. Pass them."
            )
        scored = [(score, item) for item, metrics in candidates if (score := self.of(metrics)) is not None]
        if not scored:
            known = {key for _, row in candidates for key, value in flattened(row).items() if value != {}}
            hint = did_you_mean(self.metric, known)
            raise ResumeError(
                f"No {what} has a number for {self.metric!r}.{hint} Pass another {option('metric')}."
            )
        return max(scored, key=lambda pair: pair[0])[1]


def _choose_trial(catalog: Catalog, wanted: str | None, checkpoint: str | int, score: _Score) -> TrialEntry:
    trials, folder = catalog.trials, catalog.folder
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
    best = spelled("trial='best'", "--trial best")
    advice = (
        f"Pass {option('trial')} with one of these ids, or {best} with {option('metric')} and "
        f"{option('mode')}:"
    )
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
