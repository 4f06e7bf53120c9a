"""The resources that a scheduler has given trials in place of those that they asked for."""

import logging
from collections.abc import Mapping

import ray
from ray.tune import PlacementGroupFactory

from tune_resume._ray import job
from tune_resume._ray.protocols import Trial

logger = logging.getLogger(__name__)


class Allocations:
    """Tells a scheduler's allocations from trials' own requests, which follow their config at a resume."""

    def __init__(self) -> None:
        self._requests: dict[Trial, PlacementGroupFactory] = {}

    def note_request(self, trial: Trial) -> None:
        self._requests[trial] = trial.placement_group_factory

    def changed(self) -> dict[str, PlacementGroupFactory]:
        pairs = ((trial, trial.placement_group_factory) for trial in self._requests)
        return {trial.trial_id: now for trial, now in pairs if now != self._requests[trial]}

    def restore(self, changed: Mapping[str, PlacementGroupFactory], trials: Mapping[str, Trial]) -> None:
        """Give trials what `changed` returned, unless they would wait for it for ever."""
        total = ray.cluster_resources() if changed and job.is_local_instance() else None
        for trial, given in ((trials[id_], given) for id_, given in changed.items() if id_ in trials):
            self._requests.setdefault(trial, trial.placement_group_factory)
            needs = given.required_resources
            if total is None or all(amount <= total.get(name, 0) for name, amount in needs.items()):
                trial.update_resources(given)
            elif not trial.is_finished():
                text = (
                    "The scheduler had given trial %s %s, more than there is now. It gets what it asks for."
                )
                logger.warning(text, trial, needs)
