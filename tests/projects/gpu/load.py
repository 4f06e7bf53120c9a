"""Loads each case in its arguments in every way. With ON_GPU, it asks for the GPU where that can be done."""

import os
import sys
from pathlib import Path

import gymnasium
import numpy
from cases import config_of, shares
from witness import weights_of

from tune_resume import load_agent, load_algorithm, load_policy, warm_start

from driver import EXP, answer, start


def loaded(name):
    trial, policy_id = Path(EXP, name), "main" if "league" in name else "default_policy"
    resources = shares(name) if os.getenv("ON_GPU") else dict.fromkeys(shares(name), 0)
    algorithm = load_algorithm(trial, config=resources if os.getenv("ON_GPU") else None)
    seen = {"weights": weights_of(algorithm), "trained": algorithm.train()["placed"]}
    algorithm.stop()
    warm = warm_start(config_of(name, **resources), {policy_id: (trial, policy_id)}).build()
    weights = (warm if vars(warm).get("learner_group") is None else warm.learner_group).get_weights()
    warm.stop()
    policy = load_policy(trial, policy_id)
    tensors = getattr(policy, "model", policy).state_dict()  # `numpy` below refuses any that is on the GPU
    seen["agree"] = {key: numpy.array_equal(tensors[key].numpy(), weights[policy_id][key]) for key in tensors}
    if isinstance(algorithm.config.env, str) and algorithm.config.env in gymnasium.registry:
        env = gymnasium.make(algorithm.config.env)
        env.step(load_agent(trial).act(env.reset()[0]))
    return seen


del os.environ["LAB"]  # so that nothing is noted
start(num_cpus=64)
answer({name: loaded(name) for name in sys.argv[1:]})
