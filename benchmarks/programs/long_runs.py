"""One trial with a long history, which interrupts its driver once that is written."""

import os
import random
import signal
import tempfile
import time
from pathlib import Path

from ray import tune

LAB = Path(os.environ["LAB"])


def wide(config):
    """Reports `results` times `width` numbers, with a checkpoint after `every` of them."""
    if tune.get_checkpoint():
        (LAB / "stepped").touch()
        time.sleep(600)
    rng = random.Random(0)
    for step in range(1, config["results"] + 1):
        row = {f"m{number}": rng.random() for number in range(config["width"])}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state").write_text(str(step))
            is_due = step % config["every"] == 0
            tune.report(row, checkpoint=tune.Checkpoint.from_directory(folder) if is_due else None)
    time.sleep(600)


class InterruptAt(tune.Callback):
    def __init__(self, iteration):
        self.iteration = iteration

    def on_checkpoint(self, trial, **info):
        if trial.last_result["training_iteration"] == self.iteration:
            os.kill(os.getpid(), signal.SIGINT)


def small_ppo():
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.callbacks.callbacks import RLlibCallback

    class NoteResumedStep(RLlibCallback):
        def on_train_result(self, **info):
            if (LAB / "resuming").exists():
                (LAB / "stepped").touch()

    config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).callbacks(NoteResumedStep)
    config.training(train_batch_size=32, minibatch_size=32, num_epochs=1).debugging(seed=0)
    return config.rl_module(model_config={"fcnet_hiddens": [16]})
