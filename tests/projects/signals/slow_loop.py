"""A loop that saves at every second iteration, and whose body never ends after the third."""

import time

from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import resume_or_build

from driver import EXP, answer, start

start()
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
config.training(train_batch_size=128, num_epochs=1)
with resume_or_build(config, EXP, checkpoint_frequency=2, save_within_s={"USR1": 0.5}) as algorithm:
    while algorithm.iteration < 3:
        algorithm.train()
    answer("stuck")
    time.sleep(300)
