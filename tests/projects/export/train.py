"""Trains each kind of agent that the arguments name, for two iterations, and notes how it acts in its env."""

import json
import sys

import kinds
import numpy as np
from ray import tune

from tune_resume import RegistryCallback, load_agent, resume_or_build

from driver import LAB, RESULTS, start


def recorded_steps(stack):
    """Writes steps for BC to imitate, in the format that a stack reads."""
    random = np.random.default_rng(0)
    seen = random.uniform(-3, 3, (64, 3)).astype(np.float32)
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


def named(value, name):
    if isinstance(value, dict | tuple):
        parts = value.items() if isinstance(value, dict) else enumerate(value)
        return {path: item for key, part in parts for path, item in named(part, f"{name}.{key}").items()}
    return {name: np.asarray(value).tolist()}


def episodes(name, spaces):
    observations = "bare" if name.endswith("wrapped") else None
    agent = load_agent(RESULTS / name, "right" if name.endswith("pair") else None, observations=observations)
    env = kinds.Noise(spaces or "box")
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        agent.reset()
        reward, done, steps = 0.0, False, []
        while not done:
            inputs = named(observation, "observation") | {"reward": reward}
            action = agent.act(observation, reward)
            steps.append({"inputs": inputs, "actions": named(action, "action")})
            observation, reward, done, _, _ = env.step(action)
        yield steps


start()
kinds.register()
for name in sys.argv[1:]:
    data = recorded_steps(name.split("-")[0]) if name.endswith("-bc") else None
    config = kinds.config_of(name, data)
    if name.endswith("tuned"):
        options = {"stop": {"training_iteration": 2}, "checkpoint_freq": 2, "callbacks": [RegistryCallback()]}
        tune.run("PPO", config=config, name=name, storage_path=str(RESULTS), **options)
    else:
        with resume_or_build(config, RESULTS / name) as algorithm:
            while algorithm.iteration < 2:
                algorithm.train()
        algorithm.stop()
    played = list(episodes(name, config.env_config["spaces"]))
    (RESULTS / f"{name}.json").write_text(json.dumps(played))
