"""One more iteration of a loop whose env gets a key through its config, and reads LEVEL from the shell."""

import os

from broker import Broker
from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import resume_or_build

from driver import EXP, start


class Configured(Broker):
    def __init__(self, config):
        super().__init__(config["key"])
        self.level = os.environ["LEVEL"]


start()
config = PPOConfig().env_runners(num_env_runners=0)
config.environment(Configured, env_config={"key": os.environ["BROKER_KEY"]}, disable_env_checking=True)
config.training(train_batch_size_per_learner=32, minibatch_size=32, num_epochs=1)
with resume_or_build(config, EXP) as algorithm:
    algorithm.train()
