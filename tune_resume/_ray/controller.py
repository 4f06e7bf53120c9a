"""This module adapts Tune's controller, which Ray keeps private, and lists the methods that we wrap."""

from collections.abc import Callable
from typing import Any

import ray
from ray.tune import Callback, Stopper
from ray.tune.execution import class_cache
from ray.tune.execution.tune_controller import TuneController
from ray.tune.schedulers import TrialScheduler
from ray.util.placement_group import PlacementGroup

from tune_resume._ray.patches import Function, around, patch, patched
from tune_resume._ray.protocols import Trial
from tune_resume._ray.space import Resolvers
from tune_resume._record.events import PENDING

# A supervisor's method -> the controller's method that it stands in for.
_WRAPPED = {
    "step": "step",
    "save_state": "checkpoint",
    "write_state": "save_to_dir",
    "clean_up": "cleanup",
    "add_trial": "add_trial",
    "create_trials": "_maybe_update_trial_queue",
    "start_actors": "_maybe_add_actors",
    "set_status": "_set_trial_status",
    "stop_all_if_due": "_stop_experiment_if_needed",
    "train": "_schedule_trial_train",
    "process_result": "_process_trial_result",
    "save_if_due": "_checkpoint_trial_if_needed",
    "process_save": "_process_trial_save",
    "process_failure": "_trial_task_failure",
    "pause_trial": "_schedule_trial_pause",
    "start_actor": "_schedule_trial_actor",
    "reuse_actor": "_schedule_trial_reset",
    "stop_trial": "_schedule_trial_stop",
}

_TRIAL_COLLECTIONS = (
    "_trials",
    "_live_trials",
    "_pending_trials",
    "_paused_trials",
    "_stopped_trials",
    "_failed_trials",
    "_pending_trials_list",
    "_resources_to_pending_trials",
    "_trials_to_cache",
    "_trial_metadata",
)


class _LastSetup(Callback):  # type: ignore[misc]
    """Stands at the end of a list of callbacks until its `setup`."""

    def __init__(self, callbacks: list[Callback], setup: Callable[[], None]) -> None:
        self._list = callbacks
        self._setup = setup

    def setup(self, **info: object) -> None:
        self._list.remove(self)
        self._setup()


class Controller:
    """A `TuneController`, with names of ours for its private members. `tunes` has the public ones."""

    def __init__(self, tunes: TuneController) -> None:
        self.tunes = tunes
        self.search_alg = tunes.search_alg
        self.stopper: Stopper = tunes._stopper
        self.resolvers: Resolvers | None = tunes._placeholder_resolvers
        self.callbacks: list[Callback] = tunes._callbacks._callbacks
        self.running_trials: set[Trial] = tunes._running_trials
        self.actors: dict[Trial, object] = tunes._trial_to_actor
        self.raises_on_failure: bool = tunes._fail_fast == "RAISE"

    @property
    def is_supervised(self) -> bool:
        return _WRAPPED["process_result"] in vars(self.tunes)

    @property
    def is_failing_fast(self) -> bool:
        return bool(self.tunes._fail_fast and self.tunes._has_errored)

    def supervise(self, supervisor: Any) -> None:
        """Have the supervisor's methods called in place of Tune's, which they get as their first argument."""

        def get_state(original: Function) -> dict[str, object]:  # Tune saves every attribute, even a patch
            patches = {*_WRAPPED.values(), "__getstate__"}
            return {name: value for name, value in original().items() if name not in patches}

        for ours, name in _WRAPPED.items():
            patch(self.tunes, name, around(getattr(supervisor, ours)))
        patch(self.tunes._callbacks, "on_trial_result", around(supervisor.tell_callbacks))
        patch(self.tunes._actor_manager, "next", around(supervisor.await_event))
        patch(self.tunes, "__getstate__", around(get_state))

    def wrap_scheduler(self, wrapper: TrialScheduler) -> None:
        patch(self.tunes, "_scheduler_alg", lambda _: wrapper)

    def replace_callbacks(self, stand_ins: list[Callback]) -> None:
        """Have Tune call `stand_ins`. `callbacks` stays as it is, since that list is also the user's."""
        patch(self.tunes._callbacks, "_callbacks", lambda _: stand_ins)

    def for_scheduler(self) -> object:
        """Return the controller as Tune shows it to a scheduler."""
        return self.tunes._wrapped()

    def add_resolved(self, trial: Trial) -> None:
        """Add a trial as it is. Resolving it again would draw `sample_from` anew and undo PBT's mutations."""
        with patched(self.tunes, "_placeholder_resolvers", lambda _: None):
            type(self.tunes).add_trial(self.tunes, trial)

    def add_lazy(self, trial: Trial) -> None:
        """Add a finished trial without looking at it. The scheduler is not told."""
        self.tunes._trials.append(trial)
        self.tunes._stopped_trials.add(trial)

    def forget_trials(self) -> None:
        """Take out the trials that Tune has restored, of which none has started."""
        for name in _TRIAL_COLLECTIONS:
            getattr(self.tunes, name).clear()

    def after_other_setups(self, setup: Callable[[], None]) -> None:
        """From a callback's `setup`, have this called once the callbacks after it are set up too."""
        self.callbacks.append(_LastSetup(self.callbacks, setup))

    def serialize(self, trial: Trial) -> None:
        """Have Tune turn a trial into text now, which it keeps for its state file."""
        self.tunes._mark_trial_to_checkpoint(trial)
        self.tunes._get_trial_checkpoints()

    def set_status(self, trial: Trial, status: str) -> None:
        self.tunes._set_trial_status(trial, status)

    def train(self, trial: Trial) -> None:
        self.tunes._schedule_trial_train(trial)

    def save(self, trial: Trial) -> None:
        self.tunes._schedule_trial_save(trial)

    def start_at_most(self, count: int, start_actors: Callable[[], object]) -> None:
        """Call Tune's `start_actors`, which then gives no more than `count` trials a new or a kept actor."""
        kept = self.tunes._actor_cache.num_cached_objects  # Tune hands these out whatever its limit
        most = self.tunes._actor_manager.num_pending_actors + count - kept
        with patched(self.tunes, "_max_pending_trials", lambda usual: min(usual, most)):
            start_actors()

    def finish_save(self, trial: ray.tune.experiment.Trial, timeout_s: float) -> None:
        """Wait for a trial's save, and have Tune process it now."""
        events = self.tunes._actor_manager._actor_task_events
        future = getattr(trial.temporary_state.saving_to, "future", None)
        if future in events.get_futures() and ray.wait([future], timeout=timeout_s)[0]:
            events.resolve_future(future)

    def go_on_after_save(self, trial: Trial) -> None:
        self.tunes._cached_trial_decisions[trial.trial_id] = "CONTINUE"

    def go_on_without_save(self, trial: ray.tune.experiment.Trial) -> None:
        """Carry out the decision that was waiting for a save which has failed."""
        trial.temporary_state.saving_to = None
        self.tunes._queue_decision(trial, self.tunes._cached_trial_decisions.pop(trial.trial_id, "CONTINUE"))
        self.tunes._maybe_execute_queued_decision(trial)

    def awaited_calls(self) -> dict[ray.ObjectRef, Trial]:
        """Return the calls to the trials' actors that Tune has no answer to yet, their creation included."""
        manager = self.tunes._actor_manager
        calls: dict[ray.ObjectRef, Trial] = {}
        for trial, actor in self.actors.items():
            for by_actor in (
                manager._tracked_actors_to_state_futures,
                manager._tracked_actors_to_task_futures,
            ):
                calls |= dict.fromkeys(by_actor.get(actor, ()), trial)
        return calls

    def placement_group_of(self, trial: Trial) -> PlacementGroup:
        _, resources = self.tunes._actor_manager._live_actors_to_ray_actors_resources[self.actors[trial]]
        return resources.placement_group

    def kill_actor(self, trial: Trial) -> None:
        """Kill a trial's actor. Tune learns of that as of any other death."""
        actor, _ = self.tunes._actor_manager._live_actors_to_ray_actors_resources[self.actors[trial]]
        ray.kill(actor)

    def retry(self, trial: ray.tune.experiment.Trial, exception: Exception) -> None:
        """Have Tune restore a trial after a failure that `max_failures` and `fail_fast` do not count.

        Tune would also move it to the end of the results, and show it to the scheduler as a new trial.
        """
        with (
            patched(self.tunes, "_requeue_trial", lambda _: lambda trial: self.set_status(trial, PENDING)),
            patched(self.tunes, "_has_errored", lambda before: before),
            patched(trial.run_metadata, "num_failures", lambda before: before),
            patched(trial, "max_failures", lambda _: -1),
        ):
            self.tunes._process_trial_failure(trial, exception=exception)

    def give_actors(self, variables: dict[str, str]) -> None:
        """Set environment variables for this controller's actors, and for no other experiment's."""

        def get_class(get: Function, trainable: type) -> object:
            with patched(class_cache, "DEFAULT_ENV_VARS", lambda usual: usual | variables):
                return get(trainable)

        patch(self.tunes._class_cache, "get", around(get_class))
