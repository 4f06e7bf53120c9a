"""Trains PPO on a corridor that grows as it is mastered. Arguments: recorded, plain or plain-resume."""

import sys
import threading

import gymnasium
import numpy
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

from tune_resume import RegistryCallback

from driver import EXP, LAB, RESULTS, start


class Corridor(gymnasium.Env):
    """Its end pays its length, and moves one step further after every five arrivals."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, config=None):
        self.arrivals = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length, self.position, self.time = 3 + self.arrivals // 5, 0, 0
        return numpy.zeros(1, "float32"), {}

    def step(self, action):
        self.position, self.time = max(self.position + (1 if action else -1), 0), self.time + 1
        has_arrived = self.position == self.length
        self.arrivals += has_arrived
        observation = numpy.array([self.position / self.length], "float32")
        return observation, float(self.length * has_arrived), has_arrived, self.time >= 3 * self.length, {}


class WaitForTheKill(RLlibCallback):
    def on_train_result(self, *, algorithm, **_):
        if (LAB / f"hold-{algorithm.iteration}").exists():
            (LAB / "waiting").touch()
            threading.Event().wait()


start()
config = PPOConfig().environment(Corridor).env_runners(num_env_runners=0).callbacks(WaitForTheKill)
config.training(train_batch_size_per_learner=400, minibatch_size=200, num_epochs=3, lr=0.003).debugging(
    seed=0
)
config.rl_module(model_config={"fcnet_hiddens": [16]}).reporting(metrics_num_episodes_for_smoothing=15)
run = tune.RunConfig(
    name="exp",
    storage_path=str(RESULTS),
    stop={"training_iteration": 40},
    # With num_to_keep, plain Tune saves its own state often enough to resume from the last checkpoint.
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=4, num_to_keep=1),
    callbacks=[RegistryCallback()] * (sys.argv[1] == "recorded"),
    verbose=0,
)
if sys.argv[1] == "plain-resume":
    tune.Tuner.restore(EXP, "PPO", param_space=config).fit()
else:
    tune.Tuner("PPO", param_space=config, run_config=run).fit()
