"""`safe_restore`: `Tuner.restore` from a path alone."""

from __future__ import annotations

import contextlib
import datetime
import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, get_args

from pyarrow.fs import FileSystem
from ray import tune

from tune_resume._common.garbage import collected_rarely
from tune_resume._common.nested import from_known_fields
from tune_resume._common.wording import option
from tune_resume._environment import variables
from tune_resume._environment.packages import check_opt_in, has_met_other_ray
from tune_resume._experiment.locate import find_experiment
from tune_resume._plan.going_back import RewindRequest
from tune_resume._plan.plan import Choices
from tune_resume._plan.problems import Allowed
from tune_resume._ray import space
from tune_resume._ray.job import refuse_ray_client, start_ray
from tune_resume._ray.registry import is_rllib
from tune_resume._record.folder import storage_errors
from tune_resume._record.lease import Lease, refuse_if_running_here
from tune_resume._record.record import Record
from tune_resume._resume.callbacks import Callbacks
from tune_resume._resume.changes import Changes
from tune_resume._resume.checks import check_fit
from tune_resume._resume.configs import TunerConfigs
from tune_resume._resume.execution import Execution
from tune_resume._resume.other_ray.defaults import rejected_defaults
from tune_resume._resume.other_ray.first_step import try_first_steps
from tune_resume._resume.preparation import PreparedResume, prepare
from tune_resume._resume.request import Code, Request, Script
from tune_resume._resume.results import results_so_far
from tune_resume._rllib.defaults import replacement_of
from tune_resume._run import command
from tune_resume._run.recording.environment import ResumedEnvironment
from tune_resume._run.shared_folders import SharedFolders
from tune_resume._run.signals.handlers import leaving_on_sigterm, users_handlers
from tune_resume._search.stopping import StopRule
from tune_resume._worker.bundle import Bundle
from tune_resume.callback import RegistryCallback, changeable_options
from tune_resume.errors import ResumeError
from tune_resume.registry import ResumeRegistry

logger = logging.getLogger(__name__)


def safe_restore(
    path: str | os.PathLike[str],
    trainable: object = None,
    resume_unfinished: bool = True,
    resume_errored: bool = False,
    restart_errored: bool = False,
    param_space: object = None,
    storage_filesystem: FileSystem | None = None,
    *,
    launch: int | None = None,
    registry: ResumeRegistry | None = None,
    code: Code = "recorded",
    stop: StopRule | None = None,
    num_samples: int | None = None,
    time_budget_s: float | datetime.timedelta | None = None,
    max_concurrent_trials: int | None = None,
    resources: object = None,
    config: Mapping[str, object] | None = None,
    callbacks: Sequence[tune.Callback] | None = None,
    trial: str | None = None,
    checkpoint: str | int | None = None,
    reseed: bool = False,
    metric: str | None = None,
    mode: str | None = None,
    allow_other_ray: bool = False,
    allow_missing: str | Collection[str] = (),
) -> RestoredTuner:
    """Check that the experiment at `path` can resume, and return a `Tuner` whose `fit()` resumes it.

    Nothing is written to the experiment until `fit()`, and only `fit()` reads the checkpoints. The positional
    arguments are those of `Tuner.restore`. The arguments from `stop` to `callbacks` change the experiment.
    Each change is logged as `old -> new`, and stays in force at later resumes.

    Example:
        ```python
        results = safe_restore("~/ray_results/exp", stop={"training_iteration": 2000}).fit()
        ```

    Args:
        path: The experiment's folder or URI.
        trainable: The same trainable, if it could not be recorded or should follow an edit.
        resume_unfinished: With False, unfinished trials are skipped. A later resume can still run them.
        resume_errored: Failed trials go on from their last checkpoint.
        restart_errored: Failed trials start again, with the same id and folder. If `resume_errored` is set
            too, only those without a checkpoint start again.
        param_space: The same space, if it could not be recorded or should follow an edit. Existing trials
            keep their values, and take only their objects from it.
        storage_filesystem: The `pyarrow.fs` filesystem that `path` is on.
        launch: Which launch, counted from 1, if the folder has several. The default is the last to run.
        registry: Registrations that win over the recorded ones.
        code: "recorded" runs the recorded source, even if this process has imported the project. It refuses
            a `trainable`, `param_space` or `registry` that comes from a changed file. "current" runs the
            project as it is now, and records it for later resumes.
        stop: A new stopping rule. Trials that only the old rule stopped go on.
        num_samples: The new total, as in `TuneConfig`. With -1 the search has no end.
        time_budget_s: A new time budget. It counts from now, and only while a driver runs.
        max_concurrent_trials: How many trials run at once.
        resources: What each trial reserves, as for `tune.with_resources`.
        config: Nested overrides for every trial that runs. A searched key is refused, except in a fork.
            For RLlib, learning rates, schedules and coefficients can change. Keys that are unknown or would
            have no effect are refused. So are those that the checkpoint decides: the optimizer's other
            settings, network shapes, policies, filters, connectors and `initial_alpha`, and on the old API
            stack `policy_mapping_fn`, `normalize_actions` and clipping.
        callbacks: Tune callbacks that replace yours.
        trial: The trial to take back to a checkpoint, finished or not: its id, or "best".
        checkpoint: The checkpoint to go back to: an iteration, "best" or "latest". Nothing is deleted.
        reseed: Give that trial new randomness, so that it does not take the same steps again. This renews
            the global random generators and those that the trainable holds. It is refused if the launch
            had `state="off"`.
        metric: The result that decides what is best. The default is the experiment's.
        mode: "min" or "max". The default is the experiment's.
        allow_other_ray: Resume under another minor release of Ray, if everything loads. `fit()` first lets
            each trial take one step from its checkpoint, in a scratch folder.
        allow_missing: Packages and named actors that seem to be needed, but that the trials can do without.

    Returns:
        A `Tuner` with `fit()`, `get_results()`, `run_config` and `tune_config`.

    Raises:
        ExperimentNotFound: If `path` is not the folder of an experiment.
        ResumeError: If the experiment cannot resume. The error lists every reason that was found.
    """
    return RestoredTuner(request_of(locals()))  # so a local variable here would count as an argument


def request_of(arguments: Mapping[str, Any], script: Script | None = None) -> Request:
    """Check the arguments of `safe_restore`, by their names, and sort them by what they do."""
    refuse_ray_client()
    given = SimpleNamespace(**arguments)
    trainable = given.trainable
    if hasattr(trainable, "as_trainable"):
        trainable = trainable.as_trainable()
    passed = {"trainable": trainable, "param_space": space.as_dict(given.param_space)}
    _check_arguments(given.code, given.registry, **passed)
    going_back = RewindRequest.of(
        given.trial, given.checkpoint, given.reseed, given.metric, given.mode, once=script is not None
    )
    if (given.metric or given.mode) and not going_back.choice:
        raise ResumeError(
            f"{option('metric')} and {option('mode')} only choose a checkpoint to go back to. Pass "
            f"{option('checkpoint')} too."
        )

    of_script = script.settings["callbacks"] if script else ()
    return Request(
        folder=find_experiment(given.path, given.storage_filesystem),
        choices=from_known_fields(Choices, arguments),
        changes=from_known_fields(Changes, arguments),
        code=given.code,
        bundle=given.registry._bundle if given.registry else Bundle(),
        passed={name: value for name, value in passed.items() if value is not None},
        script=script,
        going_back=going_back,
        allowed=_allowed(given.allow_other_ray, given.allow_missing),
        options=changeable_options([*of_script, *(given.callbacks or ())]) | command.current.options,
        launch=given.launch,
    )


def _allowed(other_ray: object, missing: object) -> Allowed:
    names = [missing] if isinstance(missing, str) else missing
    if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
        raise ResumeError(f"allow_missing={missing!r} names no packages. Give a list, such as ['xgboost'].")
    return Allowed(check_opt_in(other_ray), tuple(names))


def _check_arguments(code: str, registry: object, trainable: object, param_space: object) -> None:
    problems = []
    if code not in get_args(Code):
        problems.append(f"code={code!r} is unknown. Use 'recorded' or 'current'.")
    if not isinstance(registry, ResumeRegistry | None):
        problems.append("registry must be a ResumeRegistry. Make one, or use ResumeRegistry.load(path).")
    if not (isinstance(trainable, str | None) or callable(trainable)):
        problems.append("trainable must be a name, a function or a class. Omit it to use the recorded one.")
    if not isinstance(param_space, dict | None):
        problems.append("param_space must be a dict or an AlgorithmConfig. Omit it to use the recorded one.")
    if problems:
        raise ResumeError(*problems)


class RestoredTuner(tune.Tuner):  # type: ignore[misc]
    """The `Tuner` that `safe_restore` returns."""

    def __init__(self, request: Request) -> None:  # not Tuner's, which would overwrite tuner.pkl
        self._request = request
        self._handlers = users_handlers()
        self._logged_notes: set[str] = set()
        self._analysis: tune.ExperimentAnalysis | None = None
        self._results: tune.ResultGrid | None = None
        self._configs: TunerConfigs | None = None
        self._has_fitted = False
        with collected_rarely(), storage_errors(request.folder), contextlib.ExitStack() as exits:
            refuse_if_running_here(request.folder)
            prepared = self._prepare(exits, dry=True)
            self._last_attempt = prepared.last
            self._has_met_other_ray = has_met_other_ray(prepared.experiment.record.attempts)
            self._needs = prepared.needs
            self._is_rllib = is_rllib(prepared.arguments.trainable)

    @property
    def run_config(self) -> tune.RunConfig:
        """The experiment's `RunConfig`, with the callbacks that `fit()` uses.

        It is only for reading: `fit()` refuses to run if you have set a field.
        """
        return self._shown_configs().run

    @property
    def tune_config(self) -> tune.TuneConfig:
        """The experiment's `TuneConfig`, also only for reading.

        Before `fit()`, its searcher and scheduler are as they were at the launch. From `fit()` on, they have
        all that they have learned, even if no trial was left to run.
        """
        return self._shown_configs().tune

    def fit(self) -> tune.ResultGrid:
        """Repair the experiment's folder, run what is left and return the `ResultGrid`.

        Raises:
            ExperimentInUse: If another driver runs the experiment.
            IncompatibleRecord: If a checkpoint from another release of Ray does not carry over.
            ResumeError: If the folder cannot be written, or a trial cannot fit a Ray that this process
                started. On a cluster, a trial that does not fit gets only a warning.
        """
        with contextlib.ExitStack() as starting:
            starting.enter_context(collected_rarely())
            return self._fit(starting.close)

    def _fit(self, has_started: Callable[[], None]) -> tune.ResultGrid:
        refuse_ray_client()
        if self._configs:
            self._configs.refuse_edits()
        experiment = self._request.folder
        with storage_errors(experiment):
            refuse_if_running_here(experiment)
            experiment.try_writing()

        self._handlers |= users_handlers()
        with variables.applied(ResumedEnvironment(self._last_attempt).for_new_ray()):
            start_ray()
        check_fit(self._needs, self._is_rllib)
        if self._has_met_other_ray:
            with leaving_on_sigterm(self._handlers):
                self._try_under_this_ray()

        with leaving_on_sigterm(self._handlers), contextlib.ExitStack() as exits:
            with storage_errors(experiment):
                lease = Lease(experiment)
                exits.callback(lease.release)
                if record := Record.read(experiment, self._request.launch):
                    SharedFolders(record).take_back()
            prepared = self._prepare(exits, dry=False)  # again: another driver may have run meanwhile
            configs = self._configs_for(prepared)
            execution = Execution(
                prepared, lease, self._handlers, exits, configs.callbacks, configs.show_search, has_started
            )
            self._analysis = execution.run(RegistryCallback)
            self._results = tune.ResultGrid(self._analysis)
        return self._results

    def _try_under_this_ray(self) -> None:
        with contextlib.ExitStack() as exits:
            rejected = rejected_defaults(self._prepare(exits, dry=False))
        self._request = replace(self._request, rejected=rejected)
        with contextlib.ExitStack() as exits:
            notes = try_first_steps(self._prepare(exits, dry=False))
        if rejected:
            notes.insert(0, replacement_of(rejected))
        for note in notes:
            logger.warning("%s", note)

    def get_results(self) -> tune.ResultGrid:
        """Return the results of `fit()`, or before `fit()` the results so far. This needs no cluster."""
        if self._results is not None:
            return self._results
        with contextlib.ExitStack() as exits, storage_errors(self._request.folder):
            as_it_is = replace(self._request, going_back=RewindRequest())
            return results_so_far(prepare(as_it_is, exits, dry=True))

    def _shown_configs(self) -> TunerConfigs:
        if not self._configs:
            with contextlib.ExitStack() as exits:
                prepared = self._prepare(exits, dry=True)
                self._configs = TunerConfigs(prepared, Callbacks.load(prepared, RegistryCallback))
        return self._configs

    def _configs_for(self, prepared: PreparedResume) -> TunerConfigs:
        """Return the configs of this `fit()`. Callbacks that the user has seen stay, if still unused."""
        shown = self._configs
        is_first_fit = not self._has_fitted
        self._has_fitted = True
        if shown and is_first_fit and shown.has_callbacks_of(prepared):
            callbacks = shown.callbacks
        else:
            callbacks = Callbacks.load(prepared, RegistryCallback)
        self._configs = shown or TunerConfigs(prepared, callbacks)
        self._configs.show(prepared, callbacks)
        return self._configs

    def _prepare(self, exits: contextlib.ExitStack, dry: bool) -> PreparedResume:
        with storage_errors(self._request.folder):
            prepared = prepare(self._request, exits, dry)
        for note in prepared.notes:
            if note not in self._logged_notes:
                self._logged_notes.add(note)
                logger.warning("%s", note)
        return prepared
