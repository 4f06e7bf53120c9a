"""Launches the package in src/ with everything that a record has to bring back."""

import os
import sys
from pathlib import Path

import gymnasium
import ray
from ray import tune

from tune_resume import RegistryCallback, ResumeRegistry, artifact, lazy

from driver import answer, start

sys.path.insert(0, "src")
from app import envs, train

suffix = "!"
tune.register_env("named", lambda config: "launched" + suffix)
gymnasium.register("Tiny-v0", entry_point=envs.Tiny)
registry = ResumeRegistry(capture=False)
registry.add_setup(lambda mark: setattr(os, "setup_ran", getattr(os, "setup_ran", "") + mark), "x")
start(
    runtime_env={
        "env_vars": {"MINE": "kept"},
        "worker_process_setup_hook": lambda: os.environ.update(HOOK_RAN="yes"),
    }
)
trainable = tune.with_resources(tune.with_parameters(train.probe, numbers=[1, 2, 3]), {"cpu": 0.5})
model = lazy(lambda path: Path(path).read_text(), artifact("weights.bin"))
analysis = tune.run(
    trainable,
    config={"thing": envs.Thing("mine"), "ref": ray.put("shared"), "model": model},
    name="exp",
    storage_path=os.environ["RESULTS"],
    verbose=0,
    callbacks=[RegistryCallback(registry)],
)
answer(analysis.trials[0].last_result)
