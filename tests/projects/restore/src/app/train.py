"""A trainable that reports which code, data and registrations it and its own task see."""

import os
from pathlib import Path

import gymnasium
import ray
from ray import train, tune
from ray.tune.registry import ENV_CREATOR, _global_registry

api = tune if hasattr(tune, "RunConfig") else train


def look():
    from app import envs, later

    return {
        "code": later.VERSION,
        "data": (Path(later.__file__).parent / "table.txt").read_text(),
        "env": _global_registry.get(ENV_CREATOR, "named")({}),
        "gym": type(gymnasium.make("Tiny-v0").unwrapped).__name__,
        "setup": getattr(os, "setup_ran", None),
        "hook": os.environ.get("HOOK_RAN"),
        "variable": os.environ.get("MINE"),
        "at import": Path(envs.AT_IMPORT).read_text(),
    }


def probe(config, numbers):
    inner = ray.get(ray.remote(num_cpus=0)(look).remote())
    api.report(
        {
            "seen": look(),
            "inner": inner,
            "sum": sum(numbers),
            "thing": config["thing"].label,
            "ref": ray.get(config["ref"]),
            "weights": config["model"].get(),
            "cpus": sum(ray.get_runtime_context().get_assigned_resources().values()) > 0,
        }
    )
