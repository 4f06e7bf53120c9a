"""Rehearses before Ray has started, and then launches with what was registered and bound before that."""

import os
import signal
import sys
import time
from pathlib import Path

import gymnasium
import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune.registry import ENV_CREATOR, _global_registry

from tune_resume import check

from driver import RESULTS, answer, start


def look(config, data):
    return {"data": data, "has_env": _global_registry.contains(ENV_CREATOR, "mine")}


def process():
    return dict(os.environ), signal.getsignal(signal.SIGTERM), sys.stdout, ray.is_initialized()


tune.register_env("mine", lambda config: gymnasium.make("CartPole-v1"))
bound = tune.with_parameters(look, data=[1, 2, 3])
signal.signal(signal.SIGTERM, lambda *_: None)
config = PPOConfig().environment("mine").framework("torch").reporting(min_time_s_per_iteration=5)
config.update_from_dict({"num_workers": 0, "train_batch_size": 256, "num_sgd_iter": 2})

check("PPO", config)
before, began = process(), time.monotonic()
print("BEFORE", flush=True)
report = check("PPO", config, resume=True)
print("AFTER", flush=True)
found = {"exact": report.exact, "text": str(report), "seconds": time.monotonic() - began}
found |= {"untouched": process() == before, "left": [*map(str, Path.home().glob("ray_results/*"))]}

start()
result = tune.run(bound, storage_path=str(RESULTS), verbose=0).trials[0].last_result
answer(found | {"data": result["data"], "has_env": result["has_env"]})
