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
from tune_resume._ray import hook, job, resources, trials
from tune_resume._ray.protocols import Trial
from tune_resume._ray.run import TuneCall
from tune_resume._record.events import ERROR
from tune_resume._record.folder import Folder
from tune_resume._results.encoding import reported
from tune_resume._resume.arguments import storage_arguments
from tune_resume._resume.other_ray.pickles import refuse_faults
from tune_resume._resume.preparation import PreparedResume
from tune_resume._resume.scratch_run import scratch_run
from tune_resume._resume.trials import build_trial
from tune_resume._rllib.loading import comparison
from tune_resume._run.workers import variables_for_actors
from tune_resume._trainables.options import Options
from tune_resume._trainables.saving import GivenCheckpoint, write_start

_STARTS = "starts"


def try_first_steps(prepared: PreparedResume) -> list[str]:
    """Refuse the resume if a trial fails, and return a note for each state that does not come back."""
    plans, recorded = _trials_to_try(prepared)
    if not plans:
        return []
    folder = prepared.experiment.folder
    with scratch_run(0) as temporary, _scratch(temporary, folder) as scratch, contextlib.ExitStack() as exits:
        _copy_starts(plans, folder, scratch)
        adder = _TrialAdder(prepared, plans, exits)
        try:
            _run(prepared, scratch, adder)
        except Exception as error:
            remedy = f"If a value in the config is the cause, change it with {option('config')}."
            refuse_faults(
                [f"Tune does not take the recorded arguments: {error!r}. {remedy}"],
                recorded,
                prepared.experiment,
            )
        refuse_faults(_faults(adder.trials, scratch), recorded, prepared.experiment)
        if not all(trial.is_finished() for trial in adder.trials):  # Tune swallows a Ctrl-C
            raise KeyboardInterrupt

        if not prepared.last.run.rllib:
            return []
        return comparison.notes_on(
            (folder / plan.point.checkpoint, scratch / plan.trial.folder)
            for plan in plans
            if plan.point.checkpoint
        )


def _trials_to_try(prepared: PreparedResume) -> tuple[list[TrialPlan], str]:
    """Return the trials that go on from what another Ray wrote, and that Ray's version for the first.

    An earlier resume may have crossed releases without them, or may have ended before their next checkpoint.
    """
    plans = [plan for plan in prepared.plan.trials if plan.action == "resume"]
    if prepared.last.run.rllib and not plans:  # its config may no longer build
        plans = [plan for plan in prepared.plan.trials if plan.runs][:1]

    attempts = {attempt.number: attempt for attempt in prepared.experiment.record.attempts}
    savers = prepared.experiment.savers
    chosen = []
    version = ""
    for plan in plans:
        saver = attempts.get(savers.get(str(plan.point.checkpoint), 0), prepared.last)
        if releases := other_ray(saver):
            chosen.append(plan)
            version = version or releases[0]
    return chosen, version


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
    """Copy each trial's first random state: a class runs its set-up before it gets its checkpoint."""
    for plan in plans:
        with contained("A class that is tried under this Ray draws other numbers in its set-up"):
            if plan.point.checkpoint and (given := GivenCheckpoint.read(experiment / plan.point.checkpoint)):
                write_start(scratch / _STARTS, plan.trial.folder, given.state.start)


def _run(prepared: PreparedResume, scratch: Folder, adder: tune.Callback) -> None:
    settings = prepared.arguments.settings
    checkpoint_config = copy.copy(settings.checkpoint_config)
    if checkpoint_config:  # with a limit, Tune would delete the real checkpoint
        vars(checkpoint_config).update(num_to_keep=None, checkpoint_at_end=prepared.last.run.rllib)
    tune.run(
        prepared.arguments.trainable,
        **storage_arguments(scratch),
        stop={"iterations_since_restore": 1},
        callbacks=[adder],
        resources_per_trial=settings.resources_per_trial,
        checkpoint_config=checkpoint_config,
        sync_config=settings.sync_config,
        raise_on_failed_trial=False,
        verbose=0,
    )


def _faults(tried: list[Trial], scratch: Folder) -> Iterator[str]:
    """Yield each distinct failure, with the trials that had it."""
    failed: dict[str, list[str]] = {}
    for trial in tried:
        if trial.status != ERROR:
            continue
        text = (scratch / trial.relative_logdir).read("error.txt") or b""
        cause = cause_of(text.decode(errors="replace"))
        place = f" ({cause.frame.file}:{cause.frame.line})" if cause.frame else ""
        failed.setdefault(cause.exception + place, []).append(trial.trial_id)
    for fault, ids in failed.items():
        yield f"Trial {in_short(ids, 3)} fails as it is restored or takes a step: {fault}"


class _TrialAdder(tune.Callback):  # type: ignore[misc]
    """Puts the trials into the scratch experiment, in place of any that Tune would create."""

    def __init__(self, prepared: PreparedResume, plans: list[TrialPlan], exits: contextlib.ExitStack) -> None:
        self._prepared = prepared
        self._plans = plans
        self._exits = exits
        self.trials: list[Trial] = []

    def setup(self, **info: object) -> None:
        call = TuneCall()
        call.controller.search_alg.set_finished()
        call.controller.give_actors(self._variables_for_workers())
        configs = ConfigPickler.for_space(self._prepared.arguments.param_space, self._prepared.store.blobs)
        self.trials = [self._build(call.spec, plan, configs) for plan in self._plans]
        for trial in self.trials:
            call.controller.add_resolved(trial)

    def _build(self, spec: Mapping[str, object], plan: TrialPlan, configs: ConfigPickler) -> Trial:
        arguments = self._prepared.arguments
        point = plan.point
        trial = build_trial(spec, plan, configs)
        trial.config = merged(trial.config, arguments.config)
        trial.storage.current_checkpoint_index = point.index
        if arguments.resources is not None:
            resources.force(trial, arguments.resources)
        if point.checkpoint:
            checkpoint = trials.checkpoint_at(self._prepared.experiment.folder, point.checkpoint)
            metrics = reported(plan.trial.row_at(point)) | {"config": trial.config}
            trials.set_latest_checkpoint(trial, trials.TrainingResult(checkpoint, metrics))
        return trial

    def _variables_for_workers(self) -> dict[str, str]:
        """Return the variables that set workers up as those of the resume, and have them compare weights."""
        prepared = self._prepared
        last = prepared.last
        prefix = f"tune_resume-{uuid.uuid4().hex[:12]}"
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
        variables = variables_for_actors(
            setup, prepared.experiment.record, options, prepared.arguments.config, self._exits
        )
        return variables | prepared.environment.for_workers()
