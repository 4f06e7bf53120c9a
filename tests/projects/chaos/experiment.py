"""Launches or resumes one of the experiments of `tests.chaos`.

Arguments: what to do (recorded, witnessed or plain-resume), the scenario, and the result keys to witness.
"""

import hashlib
import json
import sys
import tempfile

import numpy
import tree
from ray import tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

from tune_resume import RegistryCallback, resumable

from counting import Counter, count, tuner, work
from driver import EXP, LAB, answer, start

action, scenario, *compared = sys.argv[1:]


class Witness(tune.Callback):
    """Notes the reference's rows, because under PBT even an uninterrupted plain run loses some."""

    def on_trial_result(self, trial, result, **info):
        with open(LAB / f"witness-{trial.trial_id}", "a") as file:
            print(json.dumps({key: result[key] for key in compared}, default=int), file=file)


def build(trainable, space, **options):
    if action == "plain-resume":
        return tune.Tuner.restore(EXP, trainable, param_space=space, resume_errored=True)
    callback = RegistryCallback() if action == "recorded" else Witness()
    return tuner(trainable, space, callbacks=[callback], reuse_actors=True, **options)


def grid(*xs, **more):
    return {"x": tune.grid_search(list(xs)), "pause": 0.02, **more}


def function_grid():
    return build(count, grid(1, 2, 3, 4, steps=25), checkpoints={"num_to_keep": 1})


def class_random():
    numpy.random.seed(0)
    space = {"x": tune.randint(1, 1000), "pause": 0.02}
    every_third = {"checkpoint_frequency": 3}
    return build(Counter, space, stop=24, num_samples=4, max_concurrent_trials=2, checkpoints=every_third)


def optuna():
    from ray.tune.search.optuna import OptunaSearch

    space = {"x": tune.uniform(0, 1), "steps": 4, "pause": 0.02}
    return build(count, space, num_samples=14, max_concurrent_trials=1, search_alg=OptunaSearch(seed=0))


def asha():
    scheduler = ASHAScheduler(max_t=16, grace_period=2, reduction_factor=2)
    return build(count, grid(5, 9, 1, 7, 10, 2, 11, 3), max_concurrent_trials=1, scheduler=scheduler)


def pbt():
    scheduler = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=3,
        quantile_fraction=0.5,
        synch=True,
        custom_explore_fn=lambda config: {**config, "x": config["x"] + 1},
    )
    return build(Counter, grid(1, 5), stop=30, scheduler=scheduler)


def fit_network(config):
    """Trial 1 has `resumable`, and trial 2 saves only its weights and its epoch."""
    import torch

    torch.manual_seed(config["x"])
    x = torch.randn(32, 4)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, x[:, :1] ** 2), 8, shuffle=True)
    net = torch.nn.Sequential(torch.nn.Linear(4, 64), torch.nn.Dropout(0.2), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    def take_epoch(epoch):
        for inputs, targets in loader:
            optimizer.zero_grad()
            (net(inputs) - targets).square().mean().backward()
            optimizer.step()
        schedule.step()
        weights = b"".join(weight.detach().numpy().tobytes() for weight in net.parameters())
        return {**work(config, epoch, 0), "weights": hashlib.sha256(weights).hexdigest()}

    if config["x"] == 1:
        for epoch in resumable(range(1, 21), every=2):
            tune.report(take_epoch(epoch))
        return
    done = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as folder:
            done, weights = torch.load(f"{folder}/state.pt")
        net.load_state_dict(weights)
    for epoch in range(done + 1, 21):
        row = take_epoch(epoch)
        with tempfile.TemporaryDirectory() as folder:
            torch.save((epoch, net.state_dict()), f"{folder}/state.pt")
            tune.report(row, checkpoint=tune.Checkpoint.from_directory(folder))


def pytorch():
    return build(fit_network, grid(1, 2), checkpoints={"num_to_keep": 2})


def ppo():
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.callbacks.callbacks import RLlibCallback

    class Log(RLlibCallback):
        def on_train_result(self, *, algorithm, result, **info):
            arrays = tree.flatten(algorithm.learner_group.get_weights())
            result["weights"] = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
            result.update(work({}, result["training_iteration"], 0))

    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).callbacks(Log)
    config.training(train_batch_size_per_learner=64, minibatch_size=64, num_epochs=1).debugging(seed=0)
    return build("PPO", config, stop=30, checkpoints={"checkpoint_frequency": 1})


def s3():
    return build(count, grid(1, 2, 3, steps=16), checkpoints={"num_to_keep": 2})


BUILDERS = {
    "function, grid": function_grid,
    "class, random": class_random,
    "Optuna": optuna,
    "ASHA": asha,
    "PBT": pbt,
    "PyTorch": pytorch,
    "PPO": ppo,
    "S3": s3,
}
built = BUILDERS[scenario]()

start()
print("READY", flush=True)
answer([[r.config.get("x"), r.metrics.get("training_iteration"), bool(r.error)] for r in built.fit()])
