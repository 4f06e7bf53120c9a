"""Checks an env that was registered before Ray started, and looks for it on a worker."""

import gymnasium
import ray
from ray import tune
from ray.tune.registry import ENV_CREATOR, _global_registry

from tune_resume import check

from driver import answer

tune.register_env("mine", lambda config: gymnasium.make("CartPole-v1"))
before = check("PPO", {"env": "mine"})
started = ray.is_initialized()
ray.init(num_cpus=1, include_dashboard=False)
on_worker = ray.get(ray.remote(lambda: _global_registry.contains(ENV_CREATOR, "mine")).remote())
answer([started, on_worker, check("PPO", {"env": "mine"}) == before])
