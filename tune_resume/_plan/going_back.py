"""Takes a trial back to a checkpoint that the user has chosen. The plan then repairs its folder as usual."""

import uuid
from dataclasses import dataclass, field

from tune_resume._checkpoints.inspection import ReadingInspection
from tune_resume._common.wording import option
from tune_resume._experiment.catalog import Catalog
from tune_resume._experiment.choice import CheckpointChoice
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.trial import TrialState
from tune_resume._record.attempt import Attempt, Rewind
from tune_resume._record.events import Point
from tune_resume.errors import DamagedRecord, ResumeError


@dataclass(frozen=True)
class RewindResult:
    """What going back has done to an experiment in memory, for the next attempt to record."""

    rewind: Rewind = field(default_factory=Rewind)
    asked: str = ""
    reopens: tuple[str, ...] = ()  # the trial, unless it stays finished
    changes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # for the user


@dataclass(frozen=True)
class RewindRequest:
    """A request to go back. `once` is for a script that runs again, with its request, at every requeue."""

    choice: CheckpointChoice | None = None
    reseed: bool = False
    once: bool = False

    @classmethod
    def of(
        cls,
        trial: str | None,
        checkpoint: str | int | None,
        reseed: bool,
        metric: str | None,
        mode: str | None,
        once: bool,
    ) -> "RewindRequest":
        """Check the caller's arguments. Without any of the first three, nothing goes back."""
        if reseed not in (True, False):
            raise ResumeError(f"reseed={reseed!r} is neither True nor False. Pass one of those.")
        choice = CheckpointChoice(trial, "latest" if checkpoint is None else checkpoint, metric, mode)
        is_asked = trial is not None or checkpoint is not None or reseed
        return cls(choice if is_asked else None, bool(reseed), once)

    def take(self, experiment: Experiment, has_changes: bool) -> RewindResult:
        """Rewind the chosen trial in memory. `has_changes` says whether its config or code are new."""
        choice = self.choice
        if not choice:
            return RewindResult()
        asked = f"trial={choice.trial} checkpoint={choice.checkpoint}"
        if "best" in asked:
            asked += f" {choice.mode}={choice.metric}"
        if self.reseed:
            asked += " reseed"

        last = experiment.latest or Attempt()
        if self.once and last.requested.rewind_asked == asked:
            note = (
                "This script has gone back already, so it goes on from the newest checkpoint. "
                "To go back in the same way again, start it once without asking for that."
            )
            return RewindResult(asked=asked, notes=(note,))
        if self.reseed and last.options["state"] == "off":
            raise ResumeError(
                f'{option("reseed", True)} has nothing to replace, as state="off" carries no '
                "randomness. Leave it out."
            )

        trial, point = chosen_point(choice, experiment)
        rewind = Rewind(trial=trial.id, serial=point.serial, seed=uuid.uuid4().hex if self.reseed else "")
        change = f"iteration of {trial.id}: {trial.iteration} -> {point.iteration}"
        changes = (change, "randomness: new") if self.reseed else (change,)
        note = self._note(trial, point, has_changes)
        reopens = () if trial.ends_at(point) else (trial.id,)
        experiment.go_back(rewind)
        return RewindResult(rewind, asked, reopens, changes, (note,))

    def _note(self, trial: TrialState, point: Point, has_changes: bool) -> str:
        if trial.ends_at(point):
            text = f"Trial {trial.name} ended at iteration {point.iteration}, so there is nothing to undo."
            if self.reseed:
                text += " If it goes on from there, it has new randomness."
            return text

        text = f"Trial {trial.name} goes back from iteration {trial.iteration} to {point.iteration}"
        if self.reseed:
            text += ", with new randomness"
        text += ". Its later results and checkpoints are set aside."
        if not (self.reseed or has_changes):
            text += (
                f" With nothing changed it may well take the same steps; {option('reseed', True)} gives it "
                "new randomness."
            )
        return text


def chosen_point(choice: CheckpointChoice, experiment: Experiment) -> tuple[TrialState, Point]:
    """Return the chosen trial and its point. A damaged checkpoint is refused, and not passed over."""
    entry, saved = choice.checkpoint_in(Catalog.of(experiment))
    assert saved.point
    inspection = ReadingInspection(experiment.folder, experiment.checksums)
    if fault := inspection.damaged_file(saved.point) or inspection.lost_piece(saved.point):
        raise DamagedRecord(
            f"{experiment.folder / saved.path} {fault}. Choose another one with {option('checkpoint')}."
        )
    return experiment.trials[entry.id], saved.point
