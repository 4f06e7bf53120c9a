"""Put the journal's trials into a new controller.

Tune's own resume is not used: it trusts a state file that lags, and starts over when that is damaged.
"""

from __future__ import annotations

import base64
import contextlib
import copy
import pickle
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ray.tune.callback import CallbackList
from ray.tune.experiment.config_parser import _create_trial_from_spec, _make_parser
from ray.tune.impl.placeholder import resolve_placeholders

from tune_resume._plan.experiment import ERROR, PAUSED, PENDING, RUNNING, SKIPPED, Point, State, TrialState
from tune_resume._plan.plan import TrialPlan
from tune_resume._ray import search, stoppers
from tune_resume._ray.run import Run
from tune_resume._record.folder import Folder
from tune_resume._run import checkpoints, space
from tune_resume._run import results as values
from tune_resume._run import trial_events as facts
from tune_resume._run.history import History


def restore_trials(
    run: Run, state: State, plans: Sequence[TrialPlan], configs: facts.Configs, reopened: list[str]
) -> None:
    """`state` has been rolled back as the plans say."""
    controller, ours = run.controller, run.controller.ours
    builder, history = _Builder(run, configs), History(run.controller, run.folder)
    trials = {}
    ours.memory.tap.is_deaf = True
    for plan in plans:
        trial = trials[plan.trial.id] = builder.build(plan)
        controller.add_resolved_trial(trial)
        ours.recorder.follow(trial, plan.trial, has_new_config=plan.runs and ours.has_overrides)
        if plan.rewrite_logs:
            history.rewrite(trial, plan.trial)
            if trial.is_finished():
                ours.recorder.logs_written(trial)
        if trial.status == ERROR:
            history.stage_error(trial, plan.trial)
    ours.memory.tap.is_deaf = False
    lost = _advance_grid(controller.search_alg, plans)
    _advance_functions(controller, trials.values())
    ours.memory.restore(state, trials, reopened)
    for ordinal, trial in lost.items():
        controller.add_trial(trial, ordinal)
    if state.closed:
        controller.search_alg.set_finished()
    for plan in plans:
        if plan.action == "skip" and not trials[plan.trial.id].is_finished():
            ours.recorder.will_end(trials[plan.trial.id], SKIPPED)
            controller.stop_trial(trials[plan.trial.id])
    for name in run.folder.names():  # PBT appends to these
        if name.startswith("pbt_") and name.endswith(".txt"):
            (run.staging / name).write_bytes(run.folder.read(name) or b"")


def restore_limits(run: Run, state: State, budget_used_s: float, max_concurrent: int | None) -> None:
    controller = run.controller
    stoppers.restore(controller._stopper, state, budget_used_s)
    if max_concurrent:
        live = {trial.id for trial in state.trials.values() if not trial.told}
        search.set_concurrency(controller.search_alg, max_concurrent, live)
    controller.update_max_pending_trials()
    limit = search.concurrency_of(controller.search_alg)
    if limit and sum(not trial.is_finished() for trial in controller.get_trials()) > limit:
        controller.ours.max_running = limit


def restore_callbacks(callbacks: list[Any], experiment: Folder, sessions: Iterable[str]) -> None:
    """From the newest of Tune's own files that is whole. It matches states to callbacks by position."""
    for session in sessions:
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            CallbackList(callbacks).set_state(
                pickle.loads(experiment.read(f"callback-states-{session}.pkl") or b"")
            )
            return


def _advance_grid(search_alg: Any, plans: Sequence[TrialPlan]) -> dict[int, Any]:
    """Skip the variants that exist, and return new trials for those that the journal lost."""
    if search.suggests(search_alg):
        return {}
    ordinals = {plan.trial.ordinal for plan in plans}
    variants = {
        n: search.next_variant(search_alg, wanted=n not in ordinals)
        for n in range(max(ordinals, default=-1) + 1)
    }
    lost = {ordinal: trial for ordinal, trial in variants.items() if trial}
    search_alg._live_trials |= {plan.trial.id for plan in plans if plan.runs} | {
        t.trial_id for t in lost.values()
    }
    return lost


def _advance_functions(controller: Any, trials: Collection[Any]) -> None:
    """A `sample_from` may draw from a generator of its own, which was recorded before its first draw."""
    resolvers = controller._placeholder_resolvers
    if space.has_functions(resolvers) and controller.search_alg.total_samples > len(trials):
        with controller.ours.contained("New trials may repeat the values that sample_from gave earlier ones"):
            for trial in trials:
                resolve_placeholders(copy.deepcopy(trial._Trial__unresolved_config), resolvers)


class _Builder:
    def __init__(self, run: Run, configs: facts.Configs) -> None:
        self._run = run
        self._configs = configs
        self._parser = _make_parser()
        self._spec: dict[str, Any] = run.spec | {
            "config": {},
            "trial_name_creator": None,
            "trial_dirname_creator": None,
        }

    def build(self, plan: TrialPlan) -> Any:
        known = plan.trial
        config, unresolved, searched = self._configs.loads(plan.point.pickled_config)
        trial = _create_trial_from_spec(
            self._spec,
            self._parser,
            trial_id=known.id,
            experiment_tag=plan.point.tag,
            evaluated_params=searched,
        )
        trial.config, trial._Trial__unresolved_config = config, unresolved
        trial.relative_logdir = trial.storage.trial_dir_name = known.folder
        trial.storage.current_checkpoint_index = plan.point.index
        trial.custom_trial_name = known.name if self._run.spec["trial_name_creator"] else None
        is_waiting = known.status == RUNNING or (known.status == PAUSED and not self._keeps_paused())
        trial.status = PENDING if is_waiting else known.status
        if plan.runs:
            self._run.controller.ours.adjust(trial)
        self._restore_results(trial, known)
        self._restore_checkpoints(trial, plan)
        return trial

    def _keeps_paused(self) -> bool:
        return bool(self._run.controller.ours.memory.needs_snapshots)

    def _restore_results(self, trial: Any, known: TrialState) -> None:
        for _, row in sorted(known.rows.items()):
            trial.update_last_result(values.reported(row))
        result = trial.run_metadata.last_result
        if known.pickled_result:
            with contextlib.suppress(Exception):  # the row says the same, in JSON's types
                result.update(pickle.loads(base64.b64decode(known.pickled_result)))
        if result:
            result["config"] = space.merged(result.get("config") or {}, trial.config)
            trial.run_metadata.last_result_time = result.get("timestamp", 0)
        trial.run_metadata.num_failures = len(known.failures) if known.status == ERROR else 0
        trial.set_location(type(trial.temporary_state.location)())

    def _restore_checkpoints(self, trial: Any, plan: TrialPlan) -> None:
        extras = self._run.controller.ours.checkpoints
        own = {
            p.checkpoint: p for p in plan.checkpoints if str(p.checkpoint).startswith(f"{plan.trial.folder}/")
        }
        ranked = [point for point in own.values() if not point.extra]
        for point in own.values():
            if point.extra:
                extras.add_extra(trial, point.checkpoint)
        with extras.registering(trial):
            for point in ranked:
                trial.run_metadata.checkpoint_manager.register_checkpoint(self._result(trial, plan, point))
        if plan.checkpoints and plan.checkpoints[-1] not in ranked[-1:]:
            checkpoints.set_latest(trial, self._result(trial, plan, plan.checkpoints[-1]))

    def _result(self, trial: Any, plan: TrialPlan, point: Point) -> Any:
        metrics = values.reported(plan.trial.row_at(point))
        if point == plan.point:  # Tune makes these the trial's last result
            metrics["config"] = space.merged(metrics.get("config") or {}, trial.config)
        return checkpoints.result_at(self._run.folder, str(point.checkpoint), metrics)
