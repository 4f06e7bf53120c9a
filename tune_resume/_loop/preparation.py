"""Read a loop's folder and plan how it goes on. This refuses, and never writes."""

from dataclasses import dataclass

from tune_resume._checkpoints.names import index_of
from tune_resume._checkpoints.state_files import STATE
from tune_resume._environment.packages import other_ray
from tune_resume._experiment.experiment import Experiment
from tune_resume._experiment.locate import enclosing_experiment
from tune_resume._experiment.reading import read_experiment
from tune_resume._experiment.tune_state import is_state_file
from tune_resume._loop.request import LoopRequest
from tune_resume._loop.settings import Settings, refuse_fixed
from tune_resume._plan.going_back import RewindResult
from tune_resume._plan.plan import Choices, Plan, TrialPlan, plan_resume
from tune_resume._plan.problems import problems_of, warnings_among
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import Folder, malformed_as_damage
from tune_resume._record.record import Record
from tune_resume._rllib.internals import build_config
from tune_resume._rllib.loading import internals
from tune_resume._rllib.loading.building import opened_checkpoint
from tune_resume._rllib.loading.selection import select
from tune_resume._search.descriptions import Change, differences
from tune_resume.errors import ResumeError


@dataclass(frozen=True)
class PreparedLoop:
    """All that a run of a loop has read and decided before it writes anything."""

    experiment: Experiment
    settings: Settings
    changed: dict[str, Change]  # the settings that differ from the checkpoint's, by their paths
    went_back: RewindResult
    plan: Plan
    starting_point: Folder | None  # a checkpoint from elsewhere, while the loop has none of its own
    is_of_other_ray: bool  # whether another release has saved the loop's own checkpoint
    notes: list[str]  # for the user


def refuse_other_folders(request: LoopRequest) -> None:
    """Refuse a path that a loop must not write to, before the lease is put there."""
    folder = request.folder
    record = Record.read(folder)
    if record and record.latest.loop:
        return

    if folder.exists() and not folder.is_folder(""):
        raise ResumeError(f"{folder} is a file. Pass the folder to keep the run in.")
    names = folder.names()
    if record or "tuner.pkl" in names or any(map(is_state_file, names)):
        raise ResumeError(
            f"{folder} is an experiment of Tune's, which safe_restore() resumes. "
            "To go on from it in a loop, pass a new folder as the path, and this one as start_from=."
        )
    if internals.is_checkpoint(names):
        raise ResumeError(
            f"{folder} is one checkpoint, and no folder to keep a run in. "
            "Pass a new folder as the path, and this one as start_from=."
        )
    if names and (outer := enclosing_experiment(folder)):
        raise ResumeError(f"{folder} is inside the experiment {outer}. Pass that, or a folder outside it.")

    saved = [name for name in names if index_of(name) >= 0]
    if saved and request.start_from is None:
        raise ResumeError(
            f"{folder} has checkpoints but no record, so the loop would begin anew beside them. "
            f"Pass start_from={str(folder / saved[-1])!r} to go on from the last, or choose another folder."
        )
    if request.going_back.choice:
        raise ResumeError(
            f"{folder} holds no run, so there is no checkpoint to go back to. "
            "Check the path, or leave checkpoint= and reseed= out."
        )


def prepare(request: LoopRequest) -> PreparedLoop:
    """Plan this run of the loop. Raises `ResumeError` if it cannot go on."""
    folder = request.folder
    settings = Settings.of(request.config)
    experiment = read_experiment(folder) if Record.read(folder) else Experiment(Record.new(folder))
    notes = warnings_among(problems_of(experiment))

    last = experiment.latest or Attempt()
    went_back = request.going_back.take(experiment, bool(differences(last.run.space, settings.values)))
    plan = plan_resume(experiment, Choices(resume_errored=True, reopen=experiment.trials.keys()))

    changed: dict[str, Change] = {}
    starting_point = None
    is_of_other_ray = False
    if plan.trials and plan.trials[0].action != "start":
        is_of_other_ray = bool(other_ray(experiment.attempt_for(str(plan.trials[0].point.checkpoint))))
        changed = _changes_since_own(request, settings, plan.trials[0], is_of_other_ray)
    elif request.start_from is not None:
        changed, starting_point = _changes_since_start(request)
    notes += went_back.notes
    notes += [f"Changed {change}" for change in changed.values()]
    notes += plan.notes
    return PreparedLoop(
        experiment, settings, changed, went_back, plan, starting_point, is_of_other_ray, notes
    )


def _changes_since_own(
    request: LoopRequest, settings: Settings, plan: TrialPlan, is_of_other_ray: bool
) -> dict[str, Change]:
    """Return the settings that differ from those of the loop's own checkpoint, or refuse them."""
    if not plan.runs:
        raise ResumeError(
            f"The loop in {request.folder} has ended, and none of its checkpoints is left whole. "
            "Copy one back, or train in a new folder."
        )
    with malformed_as_damage(request.folder):
        old = Settings.loads(plan.point.pickled_config)
    changed = settings.changed_since(old)
    if is_of_other_ray:
        usual = Settings.of(build_config(request.cls, {}))
        changed = {
            path: change for path, change in changed.items() if not settings.is_of_release(path, old, usual)
        }
    is_whole = STATE in plan.point.files and request.carries_state
    refuse_fixed(request.config, changed, is_whole, request.folder / str(plan.point.checkpoint))
    return changed


def _changes_since_start(request: LoopRequest) -> tuple[dict[str, Change], Folder]:
    """Do the same for the checkpoint that `start_from` names, and return its folder too."""
    assert request.start_from is not None
    selected = select(request.start_from)
    config = request.config.copy(copy_frozen=False)
    config.validate()  # which fills some settings in, as it did for the checkpoint's
    with opened_checkpoint(selected) as checkpoint:
        saved = internals.read_algorithm(checkpoint)[1]
        is_whole = (checkpoint / STATE).exists() and request.carries_state

    new = Settings.of(build_config(request.cls, config.to_dict()))
    old = Settings.of(build_config(request.cls, saved.to_dict()))
    changed = {path: change for path, change in new.changed_since(old).items() if not new.is_left_open(path)}
    refuse_fixed(config, changed, is_whole, selected.folder)
    return changed, selected.folder
