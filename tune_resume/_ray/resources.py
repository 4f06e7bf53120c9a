"""What a trial reserves."""

from ray.tune import PlacementGroupFactory
from ray.tune.execution.placement_groups import resource_dict_to_pg_factory
from ray.tune.experiment import Trial


def as_request(wanted: object) -> PlacementGroupFactory:
    """Return resources such as `{"cpu": 2}` as Tune reserves them."""
    return wanted if isinstance(wanted, PlacementGroupFactory) else resource_dict_to_pg_factory(wanted)


def force(trial: Trial, resources: object) -> None:
    """Make a trial reserve `resources`, over both `with_resources` and the trainable's own request."""
    trial._default_placement_group_factory = as_request(resources)
    trial._setup_default_resource = False
