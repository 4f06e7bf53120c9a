"""Whether trials can fit the cluster."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from typing import Any

import ray
from ray.tune import PlacementGroupFactory
from ray.tune.execution.placement_groups import resource_dict_to_pg_factory

from tune_resume.errors import ResumeError

logger = logging.getLogger(__name__)


def as_request(resources: Any) -> Any:
    return (
        resources if isinstance(resources, PlacementGroupFactory) else resource_dict_to_pg_factory(resources)
    )


def force(trial: Any, resources: Any) -> None:
    """Over both `with_resources` and the trainable's own request."""
    trial._default_placement_group_factory, trial._setup_default_resource = as_request(resources), False


def largest_needs(requests: Iterable[Any]) -> dict[str, float]:
    needs: dict[str, float] = {}
    for request in requests:
        for name, amount in as_request(request).required_resources.items():
            needs[name] = max(needs.get(name, 0), amount)
    return needs


def check_fit(needs: dict[str, float], remedy: str) -> None:
    """Tune would wait for ever."""
    total = ray.cluster_resources()
    short = [
        f"{amount:g} {name} (there is {total.get(name, 0):g})"
        for name, amount in needs.items()
        if amount > total.get(name, 0)
    ]
    if not short:
        return
    problem = f"A trial needs {' and '.join(short)}"
    if ray._private.worker._global_node.head:  # this process started it
        raise ResumeError(f"{problem}, and this local Ray instance cannot grow. {remedy}")
    logger.warning("%s. It waits until the cluster grows. %s", problem, remedy)
