"""Build the `ResultGrid` of an experiment that is not running here from its journal, as `status` reads it.

Tune's own state file would give older results.
"""

import pickle

from ray import tune

from tune_resume._common.containment import ignored
from tune_resume._experiment.trial import TrialState
from tune_resume._pickles.configs import ConfigPickler
from tune_resume._plan.plan import Choices, TrialPlan, plan_resume
from tune_resume._ray import contract, trials
from tune_resume._ray.analysis import Analysis, storage_to_read, trial_to_read
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR
from tune_resume._record.folder import Folder
from tune_resume._results.metric_analysis import replay_results
from tune_resume._resume.preparation import PreparedResume
from tune_resume._resume.repair import restore_past


def results_so_far(prepared: PreparedResume) -> tune.ResultGrid:
    """Return every trial with all of its results and its complete checkpoints. This writes nothing."""
    contract.require("results")
    experiment = prepared.experiment
    folder = experiment.folder
    settings = prepared.arguments.settings
    storage = storage_to_read(folder.parent.root, folder.name, folder.filesystem)
    configs = ConfigPickler.for_space(prepared.arguments.param_space, experiment.record.blobs)

    def build(plan: TrialPlan) -> Trial:
        known = plan.trial
        config, _, searched = configs.loads(plan.point.pickled_config, dry=True)
        trial = trial_to_read(
            experiment.trainable,
            known.name,
            storage,
            trial_id=known.id,
            experiment_tag=plan.point.tag,
            evaluated_params=searched,
            checkpoint_config=settings.checkpoint_config,
        )
        trial.config = config
        trial.status = known.status
        trial.relative_logdir = trial.storage.trial_dir_name = known.folder
        replay_results(trial, known)
        with trials.registering(trial, is_ranked=True, delete=lambda fs, fs_path: None):
            restore_past(folder, trial, plan)
        return trial

    plans = plan_resume(experiment, Choices(resume_unfinished=False), reads_files=False).trials
    analysis = Analysis(
        storage,
        [build(plan) for plan in plans],
        lambda trial_id: [row.values for row in experiment.trials[trial_id].history],
        default_metric=settings.metric,
        default_mode=settings.mode,
    )
    results = tune.ResultGrid(analysis)
    for result, plan in zip(results, plans, strict=True):
        if plan.trial.status == ERROR:
            result.error = _error_of(plan.trial, folder / plan.trial.folder)
    return results


def _error_of(trial: TrialState, stored: Folder) -> object:
    pickled = stored.read("error.pkl")
    with ignored():  # the file may be missing, or its class may not import
        return pickle.loads(pickled or b"")
    return tune.TuneError(trial.failures[-1][1].text if trial.failures else "The trial has failed.")
