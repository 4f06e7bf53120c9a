"""This module watches what the controller asks of its scheduler, and the resources that trials get by it."""

import logging
from collections.abc import Mapping

import ray
from ray.tune import PlacementGroupFactory
from ray.tune.schedulers import TrialScheduler

from tune_resume._ray import job
from tune_resume._ray.protocols import Trial

logger = logging.getLogger(__name__)


class SchedulerProxy:
    """Stands between the controller and its scheduler, and passes every call on."""

    def __init__(self, scheduler: TrialScheduler) -> None:
        self.scheduler = scheduler
        self.was_asked = False  # about a result, since this was last reset
        self.hides_new_trials = (
            False  # hides added trials while a resume puts back those that the scheduler may know
        )
        self._requests: dict[Trial, PlacementGroupFactory] = {}  # what each trial itself has asked for

    def __getattr__(self, name: str) -> object:
        return getattr(object.__getattribute__(self, "scheduler"), name)

    def on_trial_add(self, controller: object, trial: Trial) -> None:
        self._requests[trial] = trial.placement_group_factory
        if not self.hides_new_trials:
            self.scheduler.on_trial_add(controller, trial)

    def on_trial_result(self, controller: object, trial: Trial, result: object) -> object:
        self.was_asked = True
        return self.scheduler.on_trial_result(controller, trial, result)

    def allocations(self) -> dict[str, PlacementGroupFactory]:
        """Return the resources that the scheduler has given trials in place of their own requests.

        Only these are saved, because a trial's own request follows its config at a resume.
        """
        return {
            trial.trial_id: trial.placement_group_factory
            for trial, request in self._requests.items()
            if trial.placement_group_factory != request
        }

    def restore_allocations(
        self, allocations: Mapping[str, PlacementGroupFactory], trials: Mapping[str, Trial]
    ) -> None:
        """Give trials what `allocations()` returned, unless they would wait for it for ever."""
        total = ray.cluster_resources() if allocations and job.is_local_instance() else None
        for trial_id, given in allocations.items():
            if trial_id not in trials:
                continue
            trial = trials[trial_id]
            self._requests.setdefault(trial, trial.placement_group_factory)
            needs = given.required_resources
            if total is None or all(amount <= total.get(name, 0) for name, amount in needs.items()):
                trial.update_resources(given)
            elif not trial.is_finished():
                logger.warning(
                    "The scheduler had given trial %s %s, more than there is now. It gets what it asks for.",
                    trial,
                    needs,
                )
