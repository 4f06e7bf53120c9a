"""Put the journal's trials into a new controller.

Tune's own resume is not used: it trusts a state file that lags, and starts over when that is damaged.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from ray.tune.search import SearchAlgorithm

from tune_resume._common.progress import counted
from tune_resume._logs import files as history
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray import search, space, trials
from tune_resume._ray.lazy_trials import LazyTrial
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR, PAUSED, PENDING, RUNNING, SKIPPED
from tune_resume._results.metric_analysis import replay_results
from tune_resume._resume.changes import Changes
from tune_resume._resume.repair import restore_past
from tune_resume._run.tune_session import TuneSession


def restore_trials_into(session: TuneSession, reopened: list[str], changes: Changes) -> dict[str, Trial]:
    """Restore the trials of a session's plans, which are rolled back already, and the search around them."""
    controller, recorder, folder = session.call.controller, session.recorder, session.experiment.folder
    plans, restored = session.start.plans, dict[str, Trial]()
    session.search_state.tap.is_deaf = True
    for plan in counted("Restoring the trials", plans):
        if plan.action == "finished" and not plan.logs:
            restored[plan.trial.id] = LazyTrial(plan.trial.id, partial(_build_finished, session, plan))
            controller.add_lazy(restored[plan.trial.id])
            recorder.count(plan.trial)
            continue
        trial = restored[plan.trial.id] = _build(session, plan)
        controller.add_resolved(trial)
        recorder.follow(trial, plan.trial, has_new_config=plan.runs and bool(changes.config))
        if plan.logs:
            history.stage_logs(trial, plan.logs, folder / plan.trial.folder)
            history.add_rows(controller.callbacks, trial, plan.trial, plan.logs.rows)
            if trial.is_finished():
                recorder.logs_written(trial)
        if trial.status == ERROR:
            history.stage_error(trial, plan.trial, folder / plan.trial.folder)
    session.search_state.tap.is_deaf = False
    lost = _advance_grid(controller.search_alg, plans)
    _advance_functions(session, restored.values())
    session.search_state.restore(session.experiment, restored, reopened, changes.resources is not None)
    for ordinal, trial in lost.items():
        session.add_new_trial(trial, ordinal)
    if session.experiment.closed:
        controller.search_alg.set_finished()
    session.staged_files.put_back(plan.trial for plan in plans if plan.runs)
    return restored


def skip_trials(session: TuneSession, restored: Mapping[str, Trial]) -> None:
    """End the unfinished trials that the user does not want resumed. The callbacks hear of it."""
    for trial in (restored[plan.trial.id] for plan in session.start.plans if plan.action == "skip"):
        if not trial.is_finished():
            session.recorder.will_end(trial, SKIPPED)
            session.call.controller.tunes.stop_trial(trial)


def _advance_grid(search_alg: SearchAlgorithm, plans: Sequence[TrialPlan]) -> dict[int, Trial]:
    """Skip the variants that exist, and return new trials for those that the journal lost."""
    if search.suggests(search_alg):
        return {}
    ordinals = {plan.trial.ordinal for plan in plans}
    count = max(ordinals, default=-1) + 1
    to_skip = range(search.variants_made(search_alg), count)  # Ray's own restore has skipped some
    variants = {n: search.next_variant(search_alg, wanted=n not in ordinals) for n in to_skip}
    lost = {ordinal: trial for ordinal, trial in variants.items() if trial}
    running = {plan.trial.id for plan in plans if plan.runs}
    search.count_as_live(search_alg, running | {trial.trial_id for trial in lost.values()})
    return lost


def _advance_functions(session: TuneSession, restored: Collection[Trial]) -> None:
    """Repeat the draws of each `sample_from`, which may have a generator that was recorded before them."""
    controller = session.call.controller
    if space.has_functions(controller.resolvers) and controller.search_alg.total_samples > len(restored):
        with session.contained("New trials may repeat the values that sample_from gave earlier ones"):
            for trial in restored:
                space.resolve(trials.unresolved_config(trial), controller.resolvers)


def _build_finished(session: TuneSession, plan: TrialPlan) -> Trial:
    trial = _build(session, plan)
    trial.create_placement_group_factory()
    session.recorder.follow(trial, plan.trial)
    return trial


def _build(session: TuneSession, plan: TrialPlan) -> Trial:
    known, point = plan.trial, plan.point
    config, unresolved, searched = session.configs.loads(point.pickled_config)
    identity = {"trial_id": known.id, "experiment_tag": point.tag, "evaluated_params": searched}
    trial = trials.build(session.call.spec, known.name, unresolved, **identity)
    trial.config = config
    trial.relative_logdir = trial.storage.trial_dir_name = known.folder
    stays_paused = session.search_state.needs_snapshots  # only a scheduler with its memory would unpause it
    is_waiting = known.status == RUNNING or (known.status == PAUSED and not stays_paused)
    trial.status = PENDING if is_waiting else known.status
    if plan.runs:
        session.apply_overrides(trial)
    replay_results(trial, known)
    with session.checkpoints.restoring(trial, plan):
        restore_past(session.experiment.folder, trial, plan)
    return trial
