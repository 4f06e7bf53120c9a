"""Registers every kind of name, and saves the registry."""

import os

import gymnasium
import toys
from ray import tune
from ray.rllib.connectors.connector import Connector
from ray.rllib.connectors.registry import register_connector
from ray.rllib.models import ModelCatalog
from ray.tune import registry as r

from tune_resume import ResumeRegistry

from driver import answer


class InMain:
    label = "from __main__"


class Mine(Connector):
    pass


tune.register_env("before", lambda config: InMain.label)
ModelCatalog.register_custom_model("model", toys.Toy)
ModelCatalog.register_custom_action_dist("dist", toys.Dist)
r.register_input("input", lambda context: None)
r._global_registry.register(r.RLLIB_PREPROCESSOR, "pre", toys.Toy)
r._global_registry.register(r.RLLIB_CONNECTOR, "connector", toys.Toy)
tune.register_trainable("trainable", lambda config: None)
r.get_trainable_cls("PPO")
register_connector("mine", Mine)
gymnasium.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=3)

registry = ResumeRegistry()
registry.register_env("by hand", lambda config: toys.Toy.label)
registry.add_setup(toys.register, "by setup")
registry.save(os.environ["LAB"] + "/names.zip")
answer(registry.names())
