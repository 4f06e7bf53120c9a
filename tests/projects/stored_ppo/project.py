"""A tiny PPO experiment that uses a registered env, `lazy`, `artifact` and `warm_start`.

The stored archives refer to the names in this file, so keep them.
"""

import hashlib
import json
import os
import threading
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from ray import tune
from ray.rllib.algorithms.ppo import PPO, PPOConfig

import tune_resume
from tune_resume import artifact, lazy, warm_start

LAB = Path(os.environ["LAB"])
WARM_WEIGHT = 0.125


def note(log, **facts):
    with open(LAB / f"{log}.jsonl", "a") as file:
        file.write(json.dumps(facts) + "\n")


note("imports", pid=os.getpid(), code=tune_resume.__file__)


class Scale:
    """A number from a file, in an object that cannot be pickled."""

    def __init__(self, path):
        self.value, self.lock = int(Path(path).read_text()), threading.Lock()


class Corridor(gym.Env):
    """An episode has four steps, and each pays `x * scale + bonus`."""

    observation_space = gym.spaces.Box(0.0, 4.0, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config):
        scale, bonus = config["scale"].get().value, int(Path(config["bonus"]).read_text())
        note("envs", x=config["x"], scale=scale, bonus=bonus)
        self.reward = float(config["x"] * scale + bonus)

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.position += 1
        return np.full(1, self.position, np.float32), self.reward, self.position == 4, False, {}


class Trainable(PPO):
    """PPO that reports its weights before and after each iteration."""

    def step(self):
        x, step = self.config.env_config["x"], self.iteration + 1
        note("steps", x=x, step=step)
        if os.environ.get("WAIT_AT") == f"{x}:{step}":
            (LAB / "waiting").touch()
            time.sleep(3600)
        before = self.flat_weights()
        result = super().step()
        episodes = result.get("env_runners", result)
        return result | {
            "x": x,
            "value": episodes.get("episode_return_mean", episodes.get("episode_reward_mean")),
            "began_warm": bool((before == WARM_WEIGHT).all()),
            "weights_before": hashlib.sha256(before).hexdigest(),
            "weights_after": hashlib.sha256(self.flat_weights()).hexdigest(),
        }

    def flat_weights(self):
        weights = self.get_weights()["default_policy"]
        return np.concatenate([np.ravel(weights[name]) for name in sorted(weights)])


def register():
    tune.register_env("corridor", lambda config: Corridor(config))


def param_space():
    """Write the input files outside the project, and return the config that reads them."""
    data = LAB / "data"
    data.mkdir()
    (data / "scale.txt").write_text("10")
    (data / "bonus.txt").write_text("3")
    inputs = {"scale": lazy(Scale, artifact(data / "scale.txt")), "bonus": artifact(data / "bonus.txt")}

    config = PPOConfig().framework("torch").training(train_batch_size=16, lr=0.01)
    config.environment("corridor", env_config={"x": tune.grid_search([1, 2]), **inputs})
    if hasattr(config, "api_stack"):
        config.env_runners(num_env_runners=0).training(minibatch_size=16, num_epochs=1)
        config.rl_module(model_config={"fcnet_hiddens": [2]})
    else:
        config.update_from_dict({"_enable_rl_module_api": False, "_enable_learner_api": False})
        config.rollouts(num_rollout_workers=0).training(sgd_minibatch_size=16, num_sgd_iter=1)
        config.training(model={"fcnet_hiddens": [2]})

    torch.save(warm_weights(config), data / "weights.pt")
    return warm_start(config, {"default_policy": data / "weights.pt"})


def warm_weights(config):
    """A state dict that fits the config's model and holds `WARM_WEIGHT` everywhere."""
    config = config.copy(copy_frozen=False).environment(Corridor, env_config={"x": 0})
    shapes = config.build().get_weights()["default_policy"]
    return {name: torch.full(weights.shape, WARM_WEIGHT) for name, weights in shapes.items()}
