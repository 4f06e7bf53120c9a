"""Put the journal's trials into a new controller.

Tune's own resume is not used: it trusts a state file that lags, and starts over when that is damaged.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from ray.tune.search import SearchAlgorithm

from tune_resume._common.progress import counted
from tune_resume._experiment.experiment import Experiment
from tune_resume._logs.files import add_rows, stage_error, stage_logs
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray import search, space, trials
from tune_resume._ray.lazy_trials import LazyTrial
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR, PAUSED, PENDING, RUNNING, SKIPPED
from tune_resume._results.metric_analysis import replay_results
from tune_resume._resume.changes import Changes
from tune_resume._resume.repair import restore_past
from tune_resume._run.tune_session import TuneSession


def other_folders(experiment: Experiment, plans: Sequence[TrialPlan]) -> set[str]:
    """Return the names in the experiment's folder that belong to none of the planned trials."""
    return set(experiment.folder.names()) - {plan.trial.folder for plan in plans}


def build_trial(spec: Mapping[str, object], plan: TrialPlan, configs: ConfigPickler) -> Trial:
    """Return a `Trial` with the id, the name, the config and the folder of a plan, and with no results."""
    config, unresolved, searched = configs.loads(plan.point.pickled_config)
    trial = trials.build(
        spec,
        plan.trial.name,
        unresolved,
        trial_id=plan.trial.id,
        experiment_tag=plan.point.tag,
        evaluated_params=searched,
    )
    trial.config = config
    trial.relative_logdir = trial.storage.trial_dir_name = plan.trial.folder
    return trial


def restore_trials(session: TuneSession, concluded: Collection[str], changes: Changes) -> dict[str, Trial]:
    """Restore the trials of a session's plans, which are rolled back already, and the search around them.

    `concluded` has the trials whose end the search had been told of before that.
    """
    search_alg = session.call.controller.search_alg
    plans = session.start.plans
    session.search_state.scheduler_proxy.hides_new_trials = True
    restored = {
        plan.trial.id: _add_trial(session, plan, changes) for plan in counted("Restoring the trials", plans)
    }
    session.search_state.scheduler_proxy.hides_new_trials = False

    lost = _advance_grid(search_alg, plans)
    _advance_functions(session, restored.values())
    running = [plan.trial for plan in plans if plan.runs]
    reopened = [trial.id for trial in running if trial.id in concluded]
    session.search_state.restore(session.experiment, restored, reopened, changes.resources is not None)
    for ordinal, trial in lost.items():
        session.add_new_trial(trial, ordinal)
    if session.experiment.closed:
        search_alg.set_finished()
    session.staged_files.put_back(running)
    return restored


def skip_trials(session: TuneSession, restored: Mapping[str, Trial]) -> None:
    """End the unfinished trials that the user does not want resumed. The callbacks are told."""
    for plan in session.start.plans:
        trial = restored[plan.trial.id]
        if plan.action == "skip" and not trial.is_finished():
            session.recorder.will_end(trial, SKIPPED)
            session.call.controller.tunes.stop_trial(trial)


def _add_trial(session: TuneSession, plan: TrialPlan, changes: Changes) -> Trial:
    """Put one trial into the controller. A finished trial with whole logs is built only when it is used."""
    controller = session.call.controller
    known = plan.trial
    if plan.action == "finished" and not plan.logs:
        lazy = LazyTrial(known.id, partial(_build_finished, session, plan))
        controller.add_lazy(lazy)
        session.recorder.count(known)
        return lazy

    trial = _build_with_results(session, plan)
    controller.add_resolved(trial)
    session.recorder.follow(trial, known, has_new_config=plan.runs and bool(changes.config))
    folder = session.experiment.folder / known.folder
    if plan.logs:
        stage_logs(trial, plan.logs, folder)
        add_rows(controller.callbacks, trial, known, plan.logs.rows)
        if trial.is_finished():
            session.recorder.logs_written(trial)
    if trial.status == ERROR:
        stage_error(trial, known, folder)
    return trial


def _advance_grid(search_alg: SearchAlgorithm, plans: Sequence[TrialPlan]) -> dict[int, Trial]:
    """Skip the variants that exist, and return new trials for those that the journal lost."""
    if search.suggests(search_alg):
        return {}
    ordinals = {plan.trial.ordinal for plan in plans}
    count = max(ordinals, default=-1) + 1
    lost = {}
    for ordinal in range(search.variants_made(search_alg), count):  # Ray's own restore has skipped some
        if trial := search.next_variant(search_alg, wanted=ordinal not in ordinals):
            lost[ordinal] = trial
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
    trial = _build_with_results(session, plan)
    trial.create_placement_group_factory()
    session.recorder.follow(trial, plan.trial)
    return trial


def _build_with_results(session: TuneSession, plan: TrialPlan) -> Trial:
    trial = build_trial(session.call.spec, plan, session.configs)
    status = plan.trial.status
    stays_paused = session.search_state.needs_snapshots  # only a scheduler with its memory would unpause it
    is_waiting = status == RUNNING or (status == PAUSED and not stays_paused)
    trial.status = PENDING if is_waiting else status
    if plan.runs:
        session.apply_overrides(trial)
    replay_results(trial, plan.trial)
    with session.checkpoints.restoring(trial, plan):
        restore_past(session.experiment.folder, trial, plan)
    return trial
