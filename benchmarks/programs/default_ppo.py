"""Times PPO with its default batch and a checkpoint at every iteration. Seeded runs do equal work."""

import sys
import time

import numpy
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import RegistryCallback

from driver import RESULTS, answer, start

ends, steps = [], []


class Clock(tune.Callback):
    def on_trial_result(self, result, **_):
        ends.append(time.perf_counter())
        steps.append(result["time_this_iter_s"])


start()
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).debugging(seed=0)
run = tune.RunConfig(
    storage_path=str(RESULTS),
    stop={"training_iteration": 7},
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
    callbacks=[Clock(), *[RegistryCallback()] * ("--recorded" in sys.argv)],
    verbose=0,
)
assert not tune.Tuner("PPO", param_space=config, run_config=run).fit().errors
cycles = numpy.diff(ends)
answer({"cycles": cycles.tolist(), "between": (cycles - steps[1:]).tolist()})
