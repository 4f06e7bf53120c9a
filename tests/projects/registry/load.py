"""Loads the saved registry and asks a worker for its names, before and after reconnecting."""

import os
import sys

import ray
from ray.cluster_utils import Cluster

from tune_resume import ResumeRegistry

from driver import answer


@ray.remote
class Worker:
    def look(self):
        import gymnasium
        from ray.tune.registry import ENV_CREATOR, _global_registry

        envs = [_global_registry.get(ENV_CREATOR, name)({}) for name in ("before", "by hand", "by setup")]
        return [*envs, gymnasium.spec("Short-v0").max_episode_steps]


registry = ResumeRegistry.load(os.environ["LAB"] + "/names.zip")
registry.apply()
cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
seen = []
for _ in range(2):
    ray.init(cluster.address)
    registry.apply()
    worker = Worker.remote()
    seen.append(ray.get(worker.look.remote()))
    ray.shutdown()
cluster.shutdown()
answer([seen, sys.modules["toys"].calls])
