"""Trains each kind of agent that the arguments name, for two iterations."""

import sys

import kinds
import numpy as np

from tune_resume import resume_or_build

from driver import LAB, RESULTS, start


def recorded_steps(stack):
    """Writes steps for BC to imitate, in the format that a stack reads."""
    random = np.random.default_rng(0)
    seen = random.uniform(90, 110, (64, 3)).astype(np.float32)
    steps = {"obs": seen, "new_obs": seen, "actions": seen.argmax(axis=1), "rewards": np.ones(64)}
    steps |= {"terminateds": np.ones(64, bool), "truncateds": np.zeros(64, bool), "eps_id": np.arange(64)}
    folder = LAB / f"steps-{stack}"
    folder.mkdir(exist_ok=True)
    if stack == "old":
        from ray.rllib.offline import JsonWriter
        from ray.rllib.policy.sample_batch import SampleBatch

        JsonWriter(str(folder)).write(SampleBatch(steps))
    else:
        import pandas as pd

        pd.DataFrame({key: list(column) for key, column in steps.items()}).to_parquet(folder / "all.parquet")
    return str(folder)


start()
kinds.register()
for name in sys.argv[1:]:
    data = recorded_steps(name.split("-")[0]) if name.endswith("-bc") else None
    with resume_or_build(kinds.config_of(name, data), RESULTS / name) as algorithm:
        while algorithm.iteration < 2:
            algorithm.train()
    algorithm.stop()
