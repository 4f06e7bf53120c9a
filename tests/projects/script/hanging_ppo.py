"""PPO whose env can hang in the fourth iteration. Arguments: "tuner" or "loop", and a name."""

import os
import sys

import ray
from gymnasium.envs.classic_control import CartPoleEnv
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from walk import LAB, note, wait_for_ever

from tune_resume import load_policy, resume_or_build


class Pole(CartPoleEnv):
    def __init__(self, config):
        super().__init__()
        self.count = 0

    def step(self, action):
        self.count += 1
        if self.count == 700 and (LAB / "hang").exists():
            (LAB / "hang").unlink()
            wait_for_ever()
        return super().step(action)


way, name = sys.argv[1:]
storage = os.environ["RESULTS"]
ray.init(num_cpus=2, include_dashboard=False)
config = PPOConfig().environment(Pole).env_runners(num_env_runners=1, sample_timeout_s=None).debugging(seed=0)
config.training(train_batch_size_per_learner=200, minibatch_size=100, num_epochs=1)
if way == "tuner":
    saving = tune.CheckpointConfig(checkpoint_frequency=2)
    run_config = tune.RunConfig(name, storage, stop={"training_iteration": 5}, checkpoint_config=saving)
    tune.Tuner("PPO", param_space=config, run_config=run_config).fit()
else:
    with resume_or_build(config, f"{storage}/{name}", checkpoint_frequency=2) as algorithm:
        while algorithm.iteration < 5:
            algorithm.train()
note("after", [float(weights.sum()) for weights in load_policy(f"{storage}/{name}").state_dict().values()])
