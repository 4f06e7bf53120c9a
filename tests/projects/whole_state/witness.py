"""An RLlib callback that notes each iteration's outcome, and waits to be killed where the test says so."""

import hashlib
import json
import os
import threading
from pathlib import Path

import numpy
import tree
from ray.rllib.algorithms.callbacks import DefaultCallbacks


class Witness(DefaultCallbacks):
    def on_train_result(self, *, algorithm, result, **_):
        if "LAB" not in os.environ:
            return
        lab = Path(os.environ["LAB"])
        with open(lab / f"{algorithm.config.case}.notes", "a") as notes:
            print(json.dumps({"iteration": algorithm.iteration, **outcome(algorithm, result)}), file=notes)
        if (lab / f"hold-{algorithm.iteration}").exists():
            threading.Event().wait()


def weights_of(algorithm):
    """Return a digest of all trained weights."""
    is_new = getattr(algorithm, "learner_group", None) is not None
    weights = algorithm.learner_group.get_weights() if is_new else algorithm.get_weights()
    return hashlib.sha1(b"".join(numpy.asarray(w).tobytes() for w in tree.flatten(weights))).hexdigest()[:12]


def outcome(algorithm, result):
    """Return what must be the same when an iteration runs again."""
    episodes = result.get("env_runners") or result
    returns = episodes.get("episode_return_mean", episodes.get("episode_reward_mean"))
    evaluation = result.get("evaluation") or {}
    evaluation = evaluation.get("env_runners") or evaluation
    return {
        "weights": weights_of(algorithm),
        "return": str(returns),
        "evaluation": str(evaluation.get("episode_len_mean")),
        "steps": int(result.get("num_env_steps_sampled_lifetime") or result["timesteps_total"]),
        "own": result.get("counted") or result.get("league"),
    }
