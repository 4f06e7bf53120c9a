"""One script for the first launch and every requeue: python train.py RESULTS_DIR [ITERATIONS]"""

import os
import signal
import sys
from pathlib import Path

import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import resume_or_start

# SLURM may signal every process of the job, and Ray's must live until the trials have saved.
# They inherit this mask. Ray must also be told its CPUs, or it counts those of the whole node.
stop_signals = {signal.SIGTERM, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, stop_signals)
ray.init("local", num_cpus=int(os.getenv("SLURM_CPUS_PER_TASK", "2")), include_dashboard=False)
for number in stop_signals:  # the status tells the batch script that work is left; fit() saves first
    signal.signal(number, lambda number, frame: sys.exit(128 + number))
signal.pthread_sigmask(signal.SIG_UNBLOCK, stop_signals)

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
resume_or_start(tuner).fit()
