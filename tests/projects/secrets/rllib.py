"""PPO on an env whose creator has captured a key from the shell."""

import os

from broker import Broker
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import RegistryCallback

from driver import RESULTS, start

KEY = os.environ["BROKER_KEY"]

start()
tune.register_env("broker", lambda _: Broker(KEY))
config = PPOConfig().environment("broker", disable_env_checking=True).env_runners(num_env_runners=0)
config.training(train_batch_size_per_learner=32, minibatch_size=32, num_epochs=1)
run = tune.RunConfig(
    name="exp",
    storage_path=str(RESULTS),
    stop={"training_iteration": 2},
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
    callbacks=[RegistryCallback()],
)
tune.Tuner("PPO", param_space=config, run_config=run).fit()
