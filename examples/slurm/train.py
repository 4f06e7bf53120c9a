"""One script for the first launch and every requeue: python train.py RESULTS_DIR"""

import sys
from pathlib import Path

from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import resume_or_start

tuner = tune.Tuner(
    "PPO",
    param_space=PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=1),
    run_config=tune.RunConfig(
        name="cartpole",
        storage_path=str(Path(sys.argv[1]).expanduser().absolute()),
        stop={"training_iteration": 1000},
    ),
)
resume_or_start(tuner).fit()
