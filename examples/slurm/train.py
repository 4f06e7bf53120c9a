"""One script for the first job and every requeue: tune-resume run train.py RESULTS [ITERATIONS]"""

import os
import sys
from pathlib import Path

import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

# Ray must be told its CPUs, or it counts those of the whole node.
ray.init("local", num_cpus=int(os.getenv("SLURM_CPUS_PER_TASK", "2")), include_dashboard=False)

config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=1).debugging(seed=0)
tuner = tune.Tuner(
    "PPO",
    param_space=config.training(train_batch_size=1000, num_epochs=4),
    run_config=tune.RunConfig(
        name="cartpole",
        storage_path=str(Path(sys.argv[1]).expanduser().absolute()),
        stop={"training_iteration": int(sys.argv[2]) if sys.argv[2:] else 1000},
    ),
)
tuner.fit()
