"""The private state of Tune's schedulers."""

from ray.train._internal.session import _FutureTrainingResult
from ray.tune.schedulers import ASHAScheduler, HyperBandScheduler, ResourceChangingScheduler, TrialScheduler

from tune_resume._ray.protocols import Checkpoint, Trial

PendingSave = _FutureTrainingResult  # PBT keeps these in place of checkpoints


def bracket_of(scheduler: TrialScheduler, trial_id: str) -> int | None:
    """Return the bracket that ASHA has drawn at random for a trial. None under other schedulers."""
    if type(scheduler) is not ASHAScheduler or trial_id not in scheduler._trial_info:
        return None
    return int(scheduler._brackets.index(scheduler._trial_info[trial_id]))


def set_bracket(scheduler: ASHAScheduler, trial_id: str, bracket: int) -> None:
    scheduler._trial_info[trial_id] = scheduler._brackets[bracket]


def checkpoints_to_clone(scheduler: TrialScheduler) -> list[Checkpoint]:
    """Return the checkpoints that PBT may yet give to other trials."""
    scheduler = getattr(scheduler, "_base_scheduler", scheduler)
    states = getattr(scheduler, "_trial_state", {}).values()
    found = (getattr(state, "last_checkpoint", None) for state in states)
    return [checkpoint for checkpoint in found if hasattr(checkpoint, "path")]  # type: ignore[misc]


def forget_base_resources(scheduler: TrialScheduler) -> None:
    """Let the next trial say what all start with. The scheduler refuses one that asks for anything else."""
    if isinstance(scheduler, ResourceChangingScheduler):
        scheduler._base_trial_resources = None


def has_forgotten(scheduler: TrialScheduler, trial: Trial, was_concluded: bool) -> bool:
    """Tell whether a trial must be added again. HyperBand drops one that has ended, and PBT keeps it."""
    if isinstance(scheduler, HyperBandScheduler):
        return trial not in scheduler._trial_info[trial][0].current_trials()
    return was_concluded and trial not in getattr(scheduler, "_trial_state", ())
