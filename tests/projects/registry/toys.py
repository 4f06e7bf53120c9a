"""Classes and a setup function that a registry refers to by their module."""

from ray import tune
from ray.rllib.models.action_dist import ActionDistribution

calls = []


class Toy:
    label = "from a module"


class Dist(ActionDistribution):
    pass


def register(name):
    calls.append(name)
    tune.register_env(name, lambda config: name)
