"""Trains DQN on an env whose name differs from the registered one."""

import os

import ray
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig

from tune_resume import RegistryCallback

ray.init(num_cpus=2, include_dashboard=False)
tune.register_env("ssa-env", lambda config: None)
config = DQNConfig().environment("ssa_env").env_runners(num_env_runners=1)
run = tune.RunConfig(name="exp", storage_path=os.environ["RESULTS"], callbacks=[RegistryCallback()])
tune.Tuner("DQN", param_space=config, run_config=run).fit()
