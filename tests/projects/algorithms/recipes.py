"""A small config for each of RLlib's algorithms, with a callback that notes what it has learned.

A case is an algorithm's name, and may have a variant after a hyphen.
"""

import hashlib
import json
import os
import threading
from pathlib import Path

import gymnasium
import numpy
import pandas
import torch
import tree
from ray import tune
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.multi_agent_env import make_multi_agent
from ray.tune.registry import get_trainable_cls

LAB = Path(os.environ["LAB"])
SAVED_AT, KILLED_IN, LAST = 2, 3, 4
OFFLINE = ("BC", "MARWIL", "CQL", "IQL")
SPACES = gymnasium.make("Pendulum-v1")


def digest(value):
    leaves = (leaf.detach() if torch.is_tensor(leaf) else leaf for leaf in tree.flatten(value))
    arrays = (numpy.asarray(leaf) for leaf in leaves)
    return hashlib.sha1(b"".join(a.tobytes() for a in arrays if a.dtype.kind in "fiu")).hexdigest()[:12]


def of_learner(learner):
    [module] = learner.module.keys()
    optimizers = [optimizer for _, optimizer in learner.get_optimizers_for_module(module)]
    tables = {name: value for name, value in vars(learner).items() if isinstance(value, dict)}
    tensors = {name: table[module] for name, table in tables.items() if torch.is_tensor(table.get(module))}
    return {
        "weights": digest(learner.module.get_state()),
        "moments": digest([optimizer.state_dict()["state"] for optimizer in optimizers]),
        "tensors": {name: digest(tensor) for name, tensor in tensors.items()},
    }


def learned(algorithm):
    [learner] = algorithm.learner_group.foreach_learner(of_learner)
    buffers = (value for name, value in vars(algorithm).items() if name.endswith("replay_buffer") and value)
    return learner.get() | {"buffers": [buffer.get_num_timesteps() for buffer in buffers]}


class Witness(RLlibCallback):
    results = 0

    def on_checkpoint_loaded(self, *, algorithm, **_):
        self.note(algorithm, "loaded")

    def on_train_result(self, *, algorithm, **_):
        self.results += 1
        self.note(algorithm, "trained")
        if algorithm.iteration == KILLED_IN and (LAB / "hold").exists():
            threading.Event().wait()

    def note(self, algorithm, event):
        note = {"event": event, "results": self.results, "learned": learned(algorithm)}
        with open(LAB / f"{algorithm.config.case}.notes", "a") as notes:
            print(json.dumps(note), file=notes)


def data():
    file = LAB / "steps.parquet"
    if not file.exists():
        seen = numpy.random.default_rng(0).uniform(-1, 1, (400, 3)).astype("float32")
        steps = pandas.DataFrame({"obs": list(seen), "new_obs": list(seen), "actions": list(seen[:, :1])})
        steps.assign(rewards=seen[:, 1], terminateds=True, truncateds=False).to_parquet(file)
    return str(file)


def config_of(case):
    name, _, variant = case.partition("-")
    config = get_trainable_cls(name).get_default_config().callbacks(Witness).env_runners(num_env_runners=0)
    config.reporting(min_time_s_per_iteration=0, min_sample_timesteps_per_iteration=0)
    config.case = case
    if name == "DreamerV3":
        config.training(model_size="nano", batch_size_B=2, batch_length_T=8, horizon_H=3, training_ratio=16)
        return config.environment("CartPole-v1")
    config.rl_module(model_config={"fcnet_hiddens": [8]}).training(train_batch_size_per_learner=32)
    if name == "CQL":  # it refuses its own default rate, and builds an env that it never steps
        config.training(lr=None).environment("Pendulum-v1")
    if name in OFFLINE:
        return offline(config, variant)
    config.environment("Pendulum-v1" if name == "SAC" else "CartPole-v1")
    config.env_runners(rollout_fragment_length=32)
    if name == "PPO":
        config.training(minibatch_size=16, num_epochs=2)
    if name in ("DQN", "SAC"):
        config.training(num_steps_sampled_before_learning_starts=0)
    return numbered(config) if variant == "numbered" else config


def offline(config, variant):
    """Without a variant there is no evaluation, and the algorithm itself draws each batch."""
    one_actor = {"concurrency": 1, "num_cpus": 1}
    config.offline_data(input_=[data()], map_batches_kwargs=one_actor, dataset_num_iters_per_learner=1)
    if variant == "evaluated":
        config.environment("Pendulum-v1").evaluation(evaluation_interval=1, evaluation_duration=1)
    else:
        config.environment(observation_space=SPACES.observation_space, action_space=SPACES.action_space)
    if variant or config.algo_class.__name__ == "CQL":  # which RLlib can feed only through an iterator
        config.offline_data(dataset_num_iters_per_learner=2)
    return config.learners(num_learners=int(variant == "remote"))


def numbered(config):
    tune.register_env("pair", lambda _: make_multi_agent("Pendulum-v1")({"num_agents": 2}))
    config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    return config.environment("pair").training(replay_buffer_config={"type": "MultiAgentEpisodeReplayBuffer"})
