"""Runs the experiments named in the arguments, and keeps a copy of each as a kill midway would leave it."""

import itertools
import json
import random
import sys
import tempfile
from fractions import Fraction
from pathlib import Path

from ray import train, tune
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

from tune_resume import RegistryCallback, resumable

from counting import CopyAt, Counter, count, tuner, work
from driver import RESULTS, start


def with_the_old_api(config):
    """Reports as Ray's guide did before 2.43."""
    step = 0
    if checkpoint := train.get_checkpoint():
        step = json.loads(Path(checkpoint.path, "step.json").read_text())
    while step := step + 1:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "step.json").write_text(json.dumps(step))
            train.report({"value": step}, checkpoint=train.Checkpoint.from_directory(folder))


def around_resumable(config):
    value = 0
    for step in resumable(itertools.count(1), every=1):
        value = work(config, step, value)["value"]
        is_new = hasattr(tune, "RunConfig") and not config["old-api"]
        (tune if is_new else train).report({"value": value})


class Drawn(Counter):
    """Stands for a network of a random shape, whose checkpoint fits no other."""

    def setup(self, config):
        super().setup(config)
        self.shape = str(random.getrandbits(64))

    def save_checkpoint(self, folder):
        super().save_checkpoint(folder)
        Path(folder, self.shape).touch()

    def load_checkpoint(self, folder):
        super().load_checkpoint(folder)
        Path(folder, self.shape).read_bytes()


def run(name, trainable, space, copy_after=3, **options):
    callbacks = [RegistryCallback(), CopyAt(copy_after)]
    tuner(trainable, space, stop=5, callbacks=callbacks, run={"name": name}, **options).fit()


start()
every_step = {"checkpoint_frequency": 1}
if "function" in sys.argv:
    run(
        "function",
        count,
        {"x": tune.grid_search([1, 2]), "an object": Fraction(1, 3)},
        scheduler=ASHAScheduler(grace_period=5),
    )
if "old-api" in sys.argv:
    run("old-api", with_the_old_api, {})
if "resumable" in sys.argv:
    run("resumable", around_resumable, {"old-api": False})
if "resumable-old-api" in sys.argv:
    run("resumable-old-api", around_resumable, {"old-api": True})
if "drawn" in sys.argv:
    run("drawn", Drawn, {}, checkpoints=every_step)
if "pbt" in sys.argv:
    pbt = PopulationBasedTraining(
        "training_iteration", perturbation_interval=9, hyperparam_mutations={"x": [1]}
    )
    run("pbt", Counter, {"x": 1}, checkpoints=every_step, scheduler=pbt)
for name in sorted({"ppo", "forgetful", "filtered", "chosen"} & set(sys.argv)):
    from ray.rllib.algorithms.ppo import PPO, PPOConfig

    class Forgetful(PPO):
        """Stands for a release that finds nothing it knows in a checkpoint, and does not say so."""

        def load_checkpoint(self, folder):
            pass

    config = PPOConfig().environment("CartPole-v1").framework("torch").debugging(seed=1)
    config.update_from_dict({"num_workers": 0, "train_batch_size": 256, "num_sgd_iter": 2})
    if name == "filtered":
        from ray.rllib.connectors.env_to_module import MeanStdFilter

        config.env_runners(env_to_module_connector=lambda *_: MeanStdFilter(), num_env_runners=1)
    if name == "chosen":  # which this release takes, and the newest does not
        config.env_runners(gym_env_vectorize_mode="ASYNC")
    tune.run(
        Forgetful if name == "forgetful" else "PPO",
        config=config,
        name=name,
        storage_path=str(RESULTS),
        stop={"training_iteration": 5},
        checkpoint_freq=1,
        callbacks=[RegistryCallback(), CopyAt(3)],
        verbose=0,
    )
