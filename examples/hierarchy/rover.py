"""A rover with two skills, which can be learned apart: setting its speed, and setting its heading."""

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv

GAINS = {"driver": 0.1, "steerer": -0.2}


class Skill(gym.Env):
    """Observes the distance from a set point, and nudges it down, not at all, or up."""

    observation_space = gym.spaces.Box(-10.0, 10.0, (1,), np.float32)
    action_space = gym.spaces.Discrete(3)

    def __init__(self, config):
        self.gain = GAINS[config["skill"]]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.error, self.time = self.np_random.uniform(-1, 1), 0
        return np.array([self.error], np.float32), {}

    def step(self, action):
        self.error, self.time = self.error + self.gain * (action - 1), self.time + 1
        return np.array([self.error], np.float32), -abs(self.error), self.time == 20, False, {}


class Rover(MultiAgentEnv):
    """Both skills at once. Speed errors now push the heading off, so steering has more to learn."""

    def __init__(self, config=None):
        super().__init__()
        self.skills = {name: Skill({"skill": name}) for name in GAINS}
        self.agents = self.possible_agents = list(GAINS)
        self.observation_spaces = dict.fromkeys(GAINS, Skill.observation_space)
        self.action_spaces = dict.fromkeys(GAINS, Skill.action_space)

    def reset(self, *, seed=None, options=None):
        return {name: skill.reset(seed=seed)[0] for name, skill in self.skills.items()}, {}

    def step(self, actions):
        self.skills["steerer"].error += 0.05 * self.skills["driver"].error
        steps = {name: self.skills[name].step(action) for name, action in actions.items()}
        observations, rewards, ended = ({name: step[i] for name, step in steps.items()} for i in range(3))
        return observations, rewards, {**ended, "__all__": all(ended.values())}, {"__all__": False}, {}


def small_ppo():
    return (
        PPOConfig()
        .env_runners(num_env_runners=0)
        .rl_module(model_config={"fcnet_hiddens": [16]})
        .training(train_batch_size_per_learner=200, minibatch_size=100, num_epochs=4, lr=0.01)
    )
