"""Restore each trial from its checkpoint and let it take one step, in a scratch experiment.

Only a trainable's own code can tell whether its checkpoint loads, and some faults show only as it trains.
"""

import contextlib
import copy
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ray import tune

from tune_resume._common.containment import contained
from tune_resume._common.nested import merged
from tune_resume._common.tracebacks import cause_of
from tune_resume._common.wording import in_short, option
from tune_resume._environment.packages import other_ray
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray import hook, job, resources, space, trials
from tune_resume._ray.protocols import Trial
from tune_resume._ray.run import TuneCall
from tune_resume._ray.trials import checkpoint_at
from tune_resume._record.events import ERROR
from tune_resume._record.folder import Folder
from tune_resume._results import encoding as results
from tune_resume._resume.other_ray.refusal import refuse_over
from tune_resume._resume.preparation import PreparedResume
from tune_resume._resume.scratch_run import scratch_run
from tune_resume._rllib.loading import comparison
from tune_resume._run.workers import variables_for_actors
from tune_resume._trainables.options import Options
from tune_resume._trainables.saving import Given, write_start

_STARTS = "starts"


def _trials_to_try(prepared: PreparedResume) -> list[tuple[TrialPlan, str]]:
    """Return the trials that go on from what another Ray wrote, each with that Ray's version.

    An earlier resume may have crossed releases without them, or may have ended before their next checkpoint.
    """
    experiment, last = prepared.experiment, prepared.last
    attempts = {attempt.number: attempt for attempt in experiment.record.attempts}
    plans = [plan for plan in prepared.plan.trials if plan.action == "resume"]
    if last.run.rllib and not plans:  # its config may no longer build
        plans = [plan for plan in prepared.plan.trials if plan.runs][:1]
    numbers = experiment.savers
    savers = (attempts.get(numbers.get(str(plan.point.checkpoint), 0), last) for plan in plans)
    written = zip(plans, map(other_ray, savers), strict=True)
    return [(plan, versions[0]) for plan, versions in written if versions]


def try_first_steps(prepared: PreparedResume) -> list[str]:
    """Refuse the resume if a trial fails, and return a note for each state that does not come back."""
    if not (chosen := _trials_to_try(prepared)):
        return []
    plans, recorded, folder = [plan for plan, _ in chosen], chosen[0][1], prepared.experiment.folder
    with scratch_run(0) as temporary, _scratch(temporary, folder) as scratch, contextlib.ExitStack() as exits:
        _copy_starts(plans, folder, scratch)
        bringer = _Bringer(prepared, plans, exits)
        try:
            _run(prepared, scratch, bringer)
        except Exception as error:
            remedy = f"If a value in the config is the cause, change it with {option('config')}."
            refuse_over([f"Tune does not take the recorded arguments: {error!r}. {remedy}"], recorded)
        refuse_over(_faults(bringer.trials, scratch), recorded)
        if not all(trial.is_finished() for trial in bringer.trials):  # Tune swallows a Ctrl-C
            raise KeyboardInterrupt
        paths = [
            (plan.point.checkpoint, scratch / plan.trial.folder) for plan in plans if prepared.last.run.rllib
        ]
        return comparison.notes_on([(folder / path, trial) for path, trial in paths if path])


@contextlib.contextmanager
def _scratch(temporary: Path, experiment: Folder) -> Iterator[Folder]:
    """Yield a place for the scratch experiment. On a cluster every node must reach it."""
    parent = Folder.at(temporary) if job.is_local_instance() else experiment.parent
    scratch = parent / f".{experiment.name}-scratch-{uuid.uuid4().hex[:8]}"
    try:
        yield scratch
    finally:
        with contextlib.suppress(OSError):
            scratch.delete_tree()


def _copy_starts(plans: list[TrialPlan], experiment: Folder, scratch: Folder) -> None:
    """A class runs its set-up before it gets its checkpoint, and must draw what it drew then."""
    for plan in plans:
        with contained("A class that is tried under this Ray draws other numbers in its set-up"):
            if plan.point.checkpoint and (given := Given.read(experiment / plan.point.checkpoint)):
                write_start(scratch / _STARTS, plan.trial.folder, given.state.start)


def _run(prepared: PreparedResume, scratch: Folder, bringer: tune.Callback) -> None:
    settings = prepared.arguments.settings
    keeping = copy.copy(settings.checkpoint_config)
    if keeping:  # with a limit, Tune would delete the real checkpoint
        vars(keeping).update(num_to_keep=None, checkpoint_at_end=prepared.last.run.rllib)
    tune.run(
        prepared.arguments.trainable,
        name=scratch.name,
        storage_path=scratch.parent.root,
        storage_filesystem=None if scratch.is_local else scratch.filesystem,
        stop={"iterations_since_restore": 1},
        callbacks=[bringer],
        resources_per_trial=settings.resources_per_trial,
        checkpoint_config=keeping,
        sync_config=settings.sync_config,
        raise_on_failed_trial=False,
        verbose=0,
    )


def _faults(tried: list[Trial], scratch: Folder) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for trial in (trial for trial in tried if trial.status == ERROR):
        text = (scratch / trial.relative_logdir).read("error.txt") or b""
        cause = cause_of(text.decode(errors="replace"))
        place = f" ({cause.frame.file}:{cause.frame.line})" if cause.frame else ""
        names.setdefault(cause.exception + place, []).append(trial.trial_id)
    for fault, ids in names.items():
        yield f"Trial {in_short(ids, 3)} fails as it is restored or takes a step: {fault}"


class _Bringer(tune.Callback):  # type: ignore[misc]
    """Puts the trials into the scratch experiment, in place of any that Tune would create."""

    def __init__(self, prepared: PreparedResume, plans: list[TrialPlan], exits: contextlib.ExitStack) -> None:
        self._prepared, self._plans, self._exits = prepared, plans, exits
        self.trials: list[Trial] = []

    def setup(self, **info: object) -> None:
        call, arguments = TuneCall(), self._prepared.arguments
        controller = call.controller
        controller.search_alg.set_finished()
        controller.give_actors(self._variables_for_workers())
        pickler = ConfigPickler(space.resolvers_of(arguments.param_space), self._prepared.store.blobs)
        self.trials = [self._build(call.spec, plan, pickler) for plan in self._plans]
        for trial in self.trials:
            controller.add_resolved(trial)

    def _build(self, spec: Mapping[str, object], plan: TrialPlan, pickler: ConfigPickler) -> Trial:
        arguments, known, point = self._prepared.arguments, plan.trial, plan.point
        config, unresolved, _ = pickler.loads(point.pickled_config)
        trial = trials.build(spec, known.name, unresolved, trial_id=known.id, experiment_tag=point.tag)
        trial.config, trial.storage.current_checkpoint_index = merged(config, arguments.config), point.index
        trial.relative_logdir = trial.storage.trial_dir_name = known.folder
        if arguments.resources is not None:
            resources.force(trial, arguments.resources)
        if point.checkpoint:
            checkpoint = checkpoint_at(self._prepared.experiment.folder, point.checkpoint)
            metrics = results.reported(known.row_at(point)) | {"config": trial.config}
            trials.set_latest_checkpoint(trial, trials.TrainingResult(checkpoint, metrics))
        return trial

    def _variables_for_workers(self) -> dict[str, str]:
        """Return the variables that set workers up as those of the resume, and have them compare weights."""
        prepared, prefix = self._prepared, f"tune_resume-{uuid.uuid4().hex[:12]}"
        last, overrides = prepared.last, prepared.arguments.config
        sources = prepared.code.sources(last.artifacts)
        options = Options(
            hook.ClusterKV(prefix),
            is_on=last.options["state"] != "off",
            code=" ".join(sorted(sources)),
            starts=_STARTS,
            launch=prefix,  # so that no Train run of the real experiment takes the step
            is_resume=True,
            every_s=None,
            takes_boundaries=False,
        )
        setup = prepared.setup(last, sources)
        if last.run.rllib:
            setup = replace(setup, late_steps=(comparison.insist_on_saved_weights,))
        variables = variables_for_actors(setup, prepared.experiment.record, options, overrides, self._exits)
        return variables | prepared.surroundings.for_workers()
