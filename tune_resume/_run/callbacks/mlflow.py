"""One MLflow run for each trial. A run is tagged as it is made, so no kill can leave it unknown."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ray.tune import Callback
from ray.tune.utils import flatten_dict

from tune_resume._common.wording import without_addresses
from tune_resume._ray import trackers
from tune_resume._ray.patches import Function, patched
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR
from tune_resume._run.callbacks.past import Past
from tune_resume._run.callbacks.stand_in import StandIn

_EXPERIMENT, _RUN, _CHANGED = "tune_resume.experiment", "tune_resume.run", "tune_resume.changed."
_SECOND_RUN = "A trial may get a second MLflow run"
_STATUS = "MLflow may show the run of a trial that has ended as running"


@dataclass
class _Logged:
    """What a run held when this attempt took it up."""

    run_id: str
    params: Mapping[str, str]
    steps: Mapping[str, int]  # the last of each metric, until the trial has passed them all


class MlflowRuns(StandIn):
    """Stands in for a `MLflowLoggerCallback`. `is_cut_short` tells whether unfinished trials will go on."""

    def __init__(self, callback: Callback, past: Past, is_cut_short: Callable[[], bool]) -> None:
        super().__init__(callback, past)
        self._is_cut_short = is_cut_short
        self._logged: dict[Trial, _Logged] = {}
        self._open: set[Trial] = set()

    def go_on(self, remembered: object, trials: Mapping[str, Trial]) -> None:
        """End the runs that the interruption left open, and that no trial will take up."""
        named = {self._past.run_name(trial_id): trial for trial_id, trial in trials.items()}
        for status in ("RUNNING", "KILLED"):
            for run in self._search(f"attributes.status = '{status}'", self._ours()):
                trial = named.get(run.data.tags.get(_RUN))
                if trial and trial.is_finished():
                    self._end(run.info.run_id, "FAILED" if trial.status == ERROR else "FINISHED")
                elif not trial and status == "RUNNING":
                    self._end(run.info.run_id, "KILLED")

    def on_trial_start(self, trial: Trial, **info: object) -> None:
        self._take_up(trial)
        with contextlib.ExitStack() as changes:
            with self._past.contained(_SECOND_RUN):
                tagging = functools.partial(functools.partial, _start_tagged_run, self._tags(trial))
                changes.enter_context(patched(self.callback.mlflow_util, "start_run", tagging))
            changes.enter_context(self._only_news(trial))
            self.callback.on_trial_start(trial=trial, **info)
        self._open.add(trial)

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **info: object) -> None:
        if (logged := self._logged.get(trial)) and logged.steps:
            with self._past.contained("Nothing says whether MLflow has other values than result.json"):
                step = result.get("timesteps_total") or result["training_iteration"]
                if step <= logged.steps.get("training_iteration", -1):
                    self._past.warn_if_changed("MLflow", trial, result)
                if step > max(logged.steps.values()):  # an earlier step is news from now on, as under PBT
                    logged.steps = {}
        with self._only_news(trial):
            self.callback.on_trial_result(trial=trial, result=result, **info)

    def on_trial_complete(self, trial: Trial, **info: object) -> None:
        self._conclude(self.callback.on_trial_complete, trial, info)

    def on_trial_error(self, trial: Trial, **info: object) -> None:
        self._conclude(self.callback.on_trial_error, trial, info)

    def on_experiment_end(self, **info: object) -> None:
        """End the runs of trials that a signal or a budget has cut off, of which Tune tells no callback."""
        self.callback.on_experiment_end(**info)
        with self._past.contained(_STATUS):
            runs = trackers.mlflow_runs(self.callback)
            for trial in self._open & runs.keys():
                self._end(runs[trial], "KILLED" if self._is_cut_short() else "FINISHED")

    def _conclude(self, tell: Function, trial: Trial, info: Mapping[str, object]) -> None:
        """Pass a trial's end on. The callback would fail over a skipped trial that never had a run."""
        is_skipped = trial not in self._open and trial.trial_id in self._past.plans
        self._open.discard(trial)
        if is_skipped:
            self._take_up(trial)
        if not is_skipped or trial in self._logged:
            with self._only_news(trial):
                tell(trial=trial, **info)

    def _take_up(self, trial: Trial) -> None:
        """Give the callback the run that an earlier attempt made for a trial, if there is one."""
        with self._past.contained(_SECOND_RUN):
            runs = trackers.mlflow_runs(self.callback)
            if self._past.is_launch or trial in runs or trial in self._open:
                return
            if not (run := self._run_of(trial)):
                self._say_not_found(trial)
                return
            runs[trial] = run.info.run_id
            steps = {metric.key: metric.step for metric in run.data.to_proto().metrics}
            self._logged[trial] = _Logged(run.info.run_id, run.data.params, steps)
            self._client.update_run(run.info.run_id, status="RUNNING")
            with self._only_news(trial):  # MLflow is behind only if it logs asynchronously
                for result in self._past.history(trial, after=run.data.metrics.get("training_iteration", 0)):
                    self.callback.log_trial_result(0, trial, result)

    def _say_not_found(self, trial: Trial) -> None:
        is_own_run = self._past.is_fork or self._past.run_name(trial.trial_id) != trial.trial_id
        if not is_own_run and next(self._past.history(trial), None):
            self._past.contained.warn_once(
                "no run",
                f"MLflow has no earlier run of trial {trial}, so its new run lacks the steps so far. "
                "If it should have one, check that the tracking URI leads to the store of the launch.",
            )

    def _run_of(self, trial: Trial) -> Any:
        name = self._past.run_name(trial.trial_id)
        if found := self._search(self._ours(), f"tags.`{_RUN}` = '{name}'"):
            return found[0]
        if not self._past.began_untagged or name not in str(trial) or "'" in str(trial):
            return None  # without the id, its name may be that of another experiment's trial
        found = [r for r in self._search(f"tags.trial_name = '{trial}'") if _EXPERIMENT not in r.data.tags]
        for key, value in self._tags(trial).items() if found else ():
            self._client.set_tag(found[0].info.run_id, key, value)
        return found[0] if found else None

    @contextlib.contextmanager
    def _only_news(self, trial: Trial) -> Iterator[None]:
        """Keep from MLflow, for a block, what a trial's run has. It cannot replace a metric or a param."""
        if not (logged := self._logged.get(trial)):
            yield
            return
        util = self.callback.mlflow_util
        with (
            patched(util, "log_params", lambda log: functools.partial(self._log_new_params, logged, log)),
            patched(util, "log_metrics", lambda log: functools.partial(_log_new_metrics, logged, log)),
        ):
            yield

    def _log_new_params(
        self, logged: _Logged, log: Function, params_to_log: dict[str, object], run_id: str | None = None
    ) -> None:
        params = flatten_dict(params_to_log)
        for key in params.keys() & logged.params.keys() if run_id == logged.run_id else ():
            value = str(params.pop(key))
            if without_addresses(value) != without_addresses(logged.params[key]):
                with self._past.contained("MLflow does not show which params a resume has changed"):
                    self._client.set_tag(run_id, f"{_CHANGED}{key}", value)
        log(params_to_log=params, run_id=run_id)

    @property
    def _client(self) -> Any:
        return trackers.mlflow_client(self.callback)

    def _tags(self, trial: Trial) -> dict[str, str]:
        return {_EXPERIMENT: self._past.uid, _RUN: self._past.run_name(trial.trial_id)}

    def _ours(self) -> str:
        return f"tags.`{_EXPERIMENT}` = '{self._past.uid}'"

    def _search(self, *conditions: str) -> list[Any]:
        """Return the runs that meet all conditions, the newest first."""
        experiments = [self.callback.mlflow_util.experiment_id]
        search = functools.partial(self._client.search_runs, experiments, " and ".join(conditions))
        pages = [search()]
        while pages[-1].token:
            pages.append(search(page_token=pages[-1].token))
        return [run for page in pages for run in page]

    def _end(self, run_id: str, status: str) -> None:
        self._client.set_terminated(run_id, status)


def _start_tagged_run(
    ours: Mapping[str, str],
    start: Function,
    run_name: str | None = None,
    tags: Mapping[str, object] | None = None,
    **options: object,
) -> object:
    return start(run_name, {**(tags or {}), **ours}, **options)


def _log_new_metrics(
    logged: _Logged,
    log: Function,
    step: int | None,
    metrics_to_log: dict[str, object],
    run_id: str | None = None,
) -> None:
    """Go by each metric's own last step, since a kill can come in the middle of a result."""
    if step is not None and run_id == logged.run_id:
        metrics = flatten_dict(metrics_to_log).items()
        metrics_to_log = {key: value for key, value in metrics if step > logged.steps.get(key, -1)}
    log(step=step, metrics_to_log=metrics_to_log, run_id=run_id)
