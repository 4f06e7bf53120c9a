"""The matrix on a GPU. A case is one of `cpu_cases`, and then a word that says who has the GPU."""

import json
import os
from pathlib import Path

import cpu_cases
import torch
import worlds


def shares(name):
    """Return the settings that give a case its part of the GPU, or none where there is no GPU."""
    _, stack, _, who = name.split()
    share = 0.1 if torch.cuda.is_available() else 0
    settings = {"num_gpus_per_learner" if stack == "new" else "num_gpus": share}
    return settings | ({"num_gpus_per_env_runner": share} if who == "runners" else {})


def count_on_device(owner):
    """Count in a tensor that training makes on a learner or a policy, and that must be where its model is."""
    model = owner.model if hasattr(owner, "model") else next(iter(owner.module.values()))
    one = next(model.parameters()).new_ones(2)
    owner.count = getattr(owner, "count", 0) + one
    return [one.device.type, int(owner.count[0])]


def on_learner(algorithm, function):
    if vars(algorithm).get("learner_group") is None:
        return function(algorithm.get_policy("main") or algorithm.get_policy())
    return next(iter(algorithm.learner_group.foreach_learner(function))).get()


class Placed:
    """Notes on which device each iteration has learned."""

    def on_train_result(self, *, algorithm, result, **_):
        result["placed"] = on_learner(algorithm, count_on_device)
        if "LAB" in os.environ:
            with open(Path(os.environ["LAB"], f"{algorithm.config.case}.devices"), "a") as notes:
                print(json.dumps(result["placed"]), file=notes)
        super().on_train_result(algorithm=algorithm, result=result)


class Counting(Placed, worlds.Counting):
    pass


class League(Placed, worlds.League):
    pass


def config_of(name, **changes):
    on_cpu, _, who = name.rpartition(" ")
    settings = {"callbacks": League if "league" in name else Counting, **shares(name)}
    settings |= {"num_learners": 1} if who == "remote" else {}
    config = cpu_cases.config_of(on_cpu, **settings | changes)
    config.case = name
    return config
