"""Space situational awareness: one telescope must keep track of several satellites."""

import gymnasium as gym
import numpy as np
from ray.rllib.algorithms.callbacks import DefaultCallbacks
from ray.rllib.models.torch.recurrent_net import RecurrentNetwork
from torch import nn


class SSAEnv(gym.Env):
    """Observes how uncertain each orbit is and whether it is cloudy; points at one satellite."""

    def __init__(self, config=None):
        self.satellites = (config or {}).get("satellites", 3)
        uncertainty = gym.spaces.Box(0.0, 1.0, (self.satellites,), np.float32)
        self.observation_space = gym.spaces.Tuple((uncertainty, gym.spaces.Discrete(2)))
        self.action_space = gym.spaces.Discrete(self.satellites)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.uncertainty = np.zeros(self.satellites)
        self.time, self.first_loss = 0, None
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        self.uncertainty = np.minimum(self.uncertainty + self.np_random.uniform(0, 0.2, self.satellites), 1)
        self.uncertainty[action] *= 0.5 if self.cloudy else 0.0
        if self.first_loss is None and self.uncertainty.max() == 1:
            self.first_loss = self.time
        return self.observe(), -float(self.uncertainty.mean()), False, self.time == 20, {}

    def observe(self):
        self.cloudy = int(self.np_random.random() < 0.3)
        return self.uncertainty.astype(np.float32), self.cloudy


class Tracker(RecurrentNetwork, nn.Module):
    """A GRU over the flattened observation."""

    def __init__(self, obs_space, action_space, num_outputs, model_config, name, size=16):
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.memory = nn.GRU(obs_space.shape[0], size, batch_first=True)
        self.logits = nn.Linear(size, num_outputs)
        self.value = nn.Linear(size, 1)

    def get_initial_state(self):
        return [self.value.weight.new_zeros(self.memory.hidden_size)]

    def forward_rnn(self, inputs, state, seq_lens):
        self.features, hidden = self.memory(inputs, state[0].unsqueeze(0))
        return self.logits(self.features), [hidden.squeeze(0)]

    def value_function(self):
        return self.value(self.features).reshape(-1)


class LossMetrics(DefaultCallbacks):
    def on_episode_end(self, *, episode, base_env, env_index, **kwargs):
        env = base_env.get_sub_environments()[env_index].unwrapped
        # None when no satellite was lost. Plain RLlib crashes on that.
        episode.custom_metrics["first_loss"] = env.first_loss
