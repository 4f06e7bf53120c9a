"""Loads a policy in a process that has a module and an env of the same names as the experiment."""

import os
import sys

import project  # noqa: F401
from ray.tune.registry import ENV_CREATOR, _global_registry, register_env

from tune_resume import load_policy

from driver import answer

register_env("pair", lambda config: "mine")
policy = load_policy(os.environ["RESULTS"] + "/old-pair", "runner")
answer(
    [type(policy.model).__name__, sys.modules["project"].mine, _global_registry.get(ENV_CREATOR, "pair")({})]
)
