"""One MLflow run for each trial, with the values of its result.json.

A run is tagged as it is made, so no kill can leave it unknown. Where it is gone, or holds steps that the
trial has rolled back and does not take again, the trial gets a new one with its whole history.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from ray.tune import Callback
from ray.tune.utils import flatten_dict

from tune_resume._common.wording import without_addresses
from tune_resume._integrations.callbacks.past import EarlierResults
from tune_resume._integrations.callbacks.proxy import TrackerProxy
from tune_resume._integrations.callbacks.tracker_internals import mlflow_client, mlflow_runs
from tune_resume._integrations.mlflow.earlier_run import ResumedRun, step_of
from tune_resume._ray.patches import Function, around, patched
from tune_resume._ray.protocols import Trial
from tune_resume._record.events import ERROR

# The tags of a run.
_EXPERIMENT = "tune_resume.experiment"
_RUN = "tune_resume.run"
_CHANGED = "tune_resume.changed."

# What a failure of ours costs.
_SECOND_RUN = "A trial may get a second MLflow run"
_VALUES = "MLflow may show other values than result.json"


class MlflowRuns(TrackerProxy):
    """The proxy of a `MLflowLoggerCallback`."""

    def __init__(self, callback: Callback, past: EarlierResults, is_cut_short: Callable[[], bool]) -> None:
        super().__init__(callback, past, is_cut_short)
        self._resumed: dict[Trial, ResumedRun] = {}

    def on_resume(self, saved: object, trials: Mapping[str, Trial]) -> None:
        """See to the runs that no trial will take up: end those left open, and make deleted ones again."""
        self._trials = trials.values()
        self._restore_experiment()
        without_run = {self._past.run_name(trial): trial for trial in self._trials}
        for run in self._search(self._ours()):
            trial = without_run.pop(run.data.tags.get(_RUN), None)
            if trial and trial.is_finished() and run.info.status in ("RUNNING", "KILLED"):
                self._finish(trial)
            elif not trial and run.info.status == "RUNNING":
                self._client.set_terminated(run.info.run_id, "KILLED")
        for trial in without_run.values():
            if trial.is_finished() and not self._past.began_untagged and self._past.has_history(trial):
                self._finish(trial)

    def on_trial_start(self, trial: Trial, **info: object) -> None:
        self._start(trial, partial(self.callback.on_trial_start, trial=trial, **info))
        self._open.add(trial)

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **info: object) -> None:
        with self._contained(_VALUES):
            self._align(trial)
        with self._without_repeats(trial):
            self.callback.on_trial_result(trial=trial, result=result, **info)
        with self._contained(_VALUES):
            run = self._resumed.get(trial)
            if run and run.has_abandoned_values():
                run.results.append(dict(result))
                self._replace_if_abandoned(trial, step_of(result))

    def on_trial_complete(self, trial: Trial, **info: object) -> None:
        self._conclude(self.callback.on_trial_complete, trial, info)

    def on_trial_error(self, trial: Trial, **info: object) -> None:
        self._conclude(self.callback.on_trial_error, trial, info)

    def on_experiment_end(self, **info: object) -> None:
        """End the runs of trials that a signal or a budget has cut off, of which Tune tells no callback."""
        self.callback.on_experiment_end(**info)
        with self._contained("MLflow may show the run of a trial that has ended as running"):
            runs = mlflow_runs(self.callback)
            for trial in self._open & runs.keys():
                if self._is_cut_short():
                    self._client.set_terminated(runs[trial], "KILLED")
                else:
                    self._replace_if_abandoned(trial)
                    self._client.set_terminated(runs[trial], "FINISHED")

    def _conclude(self, hook: Function, trial: Trial, info: Mapping[str, object]) -> None:
        """Pass a trial's end on to the callback's `hook`, unless the trial is skipped and has no run."""
        is_skipped = self._is_skipped(trial)
        self._open.discard(trial)
        with self._contained(_VALUES):
            if is_skipped:
                self._reopen(trial)
            self._replace_if_abandoned(trial)
        if not is_skipped or trial in self._resumed:
            with self._without_repeats(trial):
                hook(trial=trial, **info)

    def _finish(self, trial: Trial) -> None:
        """Give a trial that had ended a run with its history and its status."""
        self._reopen(trial)
        self._replace_if_abandoned(trial)
        if self.callback.should_save_artifact:  # from a folder that this attempt has not made
            trial.init_local_path()
        with self._without_repeats(trial):
            self.callback.log_trial_end(trial, failed=trial.status == ERROR)

    def _reopen(self, trial: Trial) -> None:
        """Open the run of a trial that does not run, if it has a run or a history."""
        if self._past.has_history(trial) or self._run_of(trial):
            self._start(trial, partial(self.callback.log_trial_start, trial))

    def _start(self, trial: Trial, start: Callable[[], None]) -> None:
        """Have the callback `start` a trial, in its earlier run if it has one, and log what that lacks."""
        is_first_start = not self._past.is_launch and trial not in self._resumed and trial not in self._open
        if is_first_start:
            with self._contained(_SECOND_RUN):
                self._attach_earlier_run(trial)
        with self._tagging(trial), self._without_repeats(trial):
            start()
        if is_first_start and self._past.has_history(trial):
            with self._contained(_VALUES):
                if trial not in self._resumed:
                    self._follow_new_run(trial)
                self._catch_up(trial)

    @contextlib.contextmanager
    def _tagging(self, trial: Trial) -> Iterator[None]:
        """Tag the run that a block makes for a trial."""

        def start_run(
            original: Function, run_name: str | None = None, tags: Any = None, **options: object
        ) -> object:
            return original(run_name, {**(tags or {}), **self._tags(trial)}, **options)

        with contextlib.ExitStack() as changes:
            with self._contained(_SECOND_RUN):
                changes.enter_context(patched(self.callback.mlflow_util, "start_run", around(start_run)))
            yield

    def _follow_new_run(self, trial: Trial) -> None:
        run_id = mlflow_runs(self.callback)[trial]
        self._resumed[trial] = ResumedRun(self._client, self._client.get_run(run_id))

    def _attach_earlier_run(self, trial: Trial) -> None:
        """Give the callback the run that an earlier attempt made for a trial, if there is one."""
        if run := self._run_of(trial):
            mlflow_runs(self.callback)[trial] = run.info.run_id
            self._resumed[trial] = ResumedRun(self._client, run)
            self._client.update_run(run.info.run_id, status="RUNNING")
        elif not self._past.is_branch(trial) and self._past.has_history(trial):
            self._contained.warn_once(
                "no run",
                f"MLflow has no earlier run of trial {trial}, so it gets a new one with its history. "
                "If it should have one, check that the tracking URI leads to the store of the launch.",
            )

    def _catch_up(self, trial: Trial) -> None:
        """Log the part of a trial's history that comes after its run's."""
        self._log(trial, self._past.history(trial, after=self._resumed[trial].iteration))

    def _log(self, trial: Trial, results: Iterable[dict[str, Any]]) -> None:
        with self._without_repeats(trial), self._state_kept(self._trials):
            for result in results:
                self.callback.log_trial_result(0, trial, result)
                self._resumed[trial].iteration = result["training_iteration"]

    def _align(self, trial: Trial) -> None:
        """Compare a run with its trial's history, which only the trial's first result makes certain."""
        run = self._resumed.get(trial)
        if run and not run.is_aligned:
            last = self._past.last_result(trial)
            run.align(step_of(last) if last else -1, partial(self._past.has_reported, trial))
            self._catch_up(trial)

    def _replace_if_abandoned(self, trial: Trial, up_to_step: float = math.inf) -> None:
        """Give a trial a new run if its own holds values that it has passed by."""
        self._align(trial)
        old = self._resumed.get(trial)
        if not old or not old.has_abandoned_values(up_to_step):
            return
        self._contained.warn_once(
            "abandoned run",
            f"The MLflow run of trial {trial} has values that the resume has rolled back, and MLflow cannot "
            "remove them. So the trial gets a new run with its history. The earlier one is marked abandoned.",
        )
        # After a kill from here on, a resume finds no run or the new one, and logs what is lacking.
        self._client.set_tag(old.id, _RUN, "abandoned")
        self._client.update_run(old.id, name=f"{trial} (abandoned)")
        self._client.set_terminated(old.id, "KILLED")
        del mlflow_runs(self.callback)[trial]
        with self._tagging(trial), self._state_kept(self._trials):
            self.callback.log_trial_start(trial)
        self._follow_new_run(trial)
        self._align(trial)
        self._log(trial, old.results)

    def _restore_experiment(self) -> None:
        """Take a deleted experiment out of the trash. It takes no runs there, and its name stays taken."""
        experiment = self._client.get_experiment(self.callback.mlflow_util.experiment_id)
        if experiment.lifecycle_stage == "deleted":
            self._client.restore_experiment(experiment.experiment_id)
            text = f"The MLflow experiment {experiment.name!r} was deleted. It is restored for this resume."
            self._contained.warn_once(text, text)

    def _run_of(self, trial: Trial) -> Any:
        """Return a trial's newest run, or None. A run from before our tags is found by name, and tagged."""
        name = self._past.run_name(trial)
        if found := self._search(self._ours(), f"tags.`{_RUN}` = '{name}'"):
            return found[0]
        if not self._past.began_untagged or name not in str(trial) or "'" in str(trial):
            return None  # without the id, its name may be that of another experiment's trial
        for run in self._search(f"tags.trial_name = '{trial}'"):
            if _EXPERIMENT not in run.data.tags:
                for key, value in self._tags(trial).items():
                    self._client.set_tag(run.info.run_id, key, value)
                return run
        return None

    @contextlib.contextmanager
    def _without_repeats(self, trial: Trial) -> Iterator[None]:
        """Keep from MLflow, for a block, the values that a run shows already, and the params that it has."""
        run = self._resumed.get(trial)
        if not run:
            yield
            return
        util = self.callback.mlflow_util
        with (
            patched(util, "log_params", around(partial(self._log_new_params, run))),
            patched(util, "log_metrics", around(partial(_log_new_metrics, run))),
        ):
            yield

    def _log_new_params(
        self, run: ResumedRun, log: Function, params_to_log: dict[str, object], run_id: str | None = None
    ) -> None:
        """MLflow refuses another value for a param, so a changed one becomes a tag."""
        params = flatten_dict(params_to_log)
        logged = run.params.keys() if run_id == run.id else set()
        for key in params.keys() & logged:
            value = str(params.pop(key))
            if without_addresses(value) != without_addresses(run.params[key]):
                with self._contained("MLflow does not show which params a resume has changed"):
                    self._client.set_tag(run_id, f"{_CHANGED}{key}", value)
        log(params_to_log=params, run_id=run_id)

    @property
    def _client(self) -> Any:
        return mlflow_client(self.callback)

    def _tags(self, trial: Trial) -> dict[str, str]:
        return {_EXPERIMENT: self._past.uid, _RUN: self._past.run_name(trial)}

    def _ours(self) -> str:
        """Return the condition that finds this experiment's runs."""
        return f"tags.`{_EXPERIMENT}` = '{self._past.uid}'"

    def _search(self, *conditions: str) -> list[Any]:
        """Return the runs that meet all conditions, the newest first."""
        experiments = [self.callback.mlflow_util.experiment_id]
        search = partial(self._client.search_runs, experiments, " and ".join(conditions))
        pages = [search()]
        while pages[-1].token:
            pages.append(search(page_token=pages[-1].token))
        return [run for page in pages for run in page]


def _log_new_metrics(
    run: ResumedRun,
    log: Function,
    step: int | None,
    metrics_to_log: dict[str, object],
    run_id: str | None = None,
) -> None:
    if step is not None and run_id == run.id:
        run.log(int(step), metrics_to_log)
    else:
        log(step=step, metrics_to_log=metrics_to_log, run_id=run_id)
