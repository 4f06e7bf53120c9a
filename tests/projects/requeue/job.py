"""A job whose space holds RLlib's config, and values that differ at each start. Only its launch is fitted."""

import os
import random
import sys

from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import resume_or_start

from counting import api
from driver import RESULTS, start


def train(config):
    api.report({"value": 1})


algorithm = PPOConfig().environment("CartPole-v1").training(lr=tune.loguniform(1e-4, 1e-2))
algorithm.multi_agent(policies={"a", "b"}, policy_mapping_fn=lambda agent, *args, **options: agent)
space = {**algorithm.to_dict(), "size": sys.argv[1], "rate": os.getenv("RATE"), "thing": repr(object())}
space["scratch"] = os.getenv("SLURM_JOB_ID")
if not (RESULTS / "exp/tune_resume").exists():
    start()
space["draw"] = random.random()
run = api.RunConfig(name="exp", storage_path=str(RESULTS), verbose=0)
tuner = resume_or_start(tune.Tuner(train, param_space=space, run_config=run))
if type(tuner) is tune.Tuner:
    tuner.fit()
