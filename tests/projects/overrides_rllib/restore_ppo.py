"""Restores PPO under changed settings, with and without `pin`, on the API stack in STACK."""

import os

import gymnasium as gym
import ray
from ray.rllib.algorithms.ppo import PPO, PPOConfig

from tune_resume._rllib.overrides import pin, translate

from driver import answer


class Paid(gym.Wrapper):
    def __init__(self, config):
        super().__init__(gym.make("CartPole-v1"))
        self.pay = config["pay"]

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.pay, *rest


NEW = os.environ["STACK"] == "new"
config = PPOConfig().environment(Paid, env_config={"pay": 1.0}).framework("torch")
if hasattr(config, "api_stack"):
    config.api_stack(enable_rl_module_and_learner=NEW, enable_env_runner_and_connector_v2=NEW)
else:
    config.update_from_dict({"_enable_rl_module_api": False, "_enable_learner_api": False})
config = config.to_dict()
config |= translate(PPO, config, {"num_env_runners": 1, "train_batch_size": 128, "num_epochs": 1})

ray.init(num_cpus=1, include_dashboard=False)
first = PPO(config)
first.train()
if not NEW:
    first.add_policy("added", type(first.get_policy()), config={"clip_param": 0.3, "lr": 0.25})
checkpoint = first.save(os.environ["EXP"])
first.stop()

overrides = {"num_env_runners": 0, "env_config": {"pay": -1.0}, "clip_param": 0.125}
config |= translate(PPO, config, overrides)


def restored(**more):
    algorithm = PPO(config | more)
    algorithm.restore(checkpoint)
    return algorithm


def clip_params(algorithm):
    if NEW:
        return [algorithm.learner_group._learner.config.clip_param]
    return [algorithm.get_policy(name).config["clip_param"] for name in ("default_policy", "added")]


plain = restored(lr=0.5)
if NEW:
    optimizer = plain.learner_group._learner.get_optimizer()
else:
    (optimizer,) = plain.get_policy()._optimizers
pin(overrides)
second = restored()
result = second.train()
found = result.get("env_runners", result)
answer(
    {
        "plain": clip_params(plain),
        "lr": float(optimizer.param_groups[0]["lr"]),
        "pinned": clip_params(second),
        "iteration": result["training_iteration"],
        "worst": found.get("episode_return_min", found.get("episode_reward_min")),
        "cpus": PPO.default_resource_request(config).required_resources["CPU"],
        "runners": second.config["num_workers"],
    }
)
