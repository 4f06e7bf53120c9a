"""Trains two policies whose agents depend on the episode, and loads each one's agent many times."""

import random

import gymnasium as gym
import numpy as np
import project
from ray import tune

from tune_resume import RegistryCallback, ResumeError, load_agent

from driver import RESULTS, answer, start


class Apart(gym.Wrapper):
    """An env whose observations are far from the other agent's, so that their filters differ."""

    def observe(self, observation):
        return observation - 200

    def reset(self, **options):
        observation, info = self.env.reset(**options)
        return self.observe(observation), info

    def step(self, action):
        observation, *rest = self.env.step(action)
        return self.observe(observation), *rest


def pair(config):
    env = project.Pair(config)
    env.parts["right"] = Apart(env.parts["right"])
    return env


NAMES = list(project.AGENTS.values())
MAPPINGS = {
    "hash": lambda agent, episode, **_: NAMES[(hash(episode.id_) + (agent == "left")) % 2],
    "random": lambda agent, episode, **_: np.random.choice(NAMES).item(),
}


def action(kind, policy, **options):
    try:
        return str(load_agent(RESULTS / kind, policy, **options).act(np.full(3, 100, np.float32)))
    except ResumeError as error:
        return str(error)


start()
tune.register_env("pair", pair)
found = {}
for kind, mapping in MAPPINGS.items():
    config = project.make_config("new-pair").multi_agent(policy_mapping_fn=mapping)
    settings = {"stop": {"training_iteration": 1}, "checkpoint_freq": 1, "callbacks": [RegistryCallback()]}
    tune.run("PPO", config=config, name=kind, storage_path=str(RESULTS), verbose=0, **settings)
    for policy in NAMES:
        before = random.getstate(), np.random.get_state()[1:3]
        found[f"{kind} {policy}"] = {
            "default": [action(kind, policy) for _ in range(10)],
            "by agent": [action(kind, policy, agent_id=agent) for agent in project.AGENTS],
            "drew": str((random.getstate(), np.random.get_state()[1:3])) != str(before),
        }
answer(found)
