"""A class whose first trial stalls once in the way that the argument names, under the callback alone."""

import ctypes
import os
import random
import signal
import sys
from pathlib import Path

from ray import tune
from ray.tune.schedulers import HyperBandScheduler
from walk import LAB, api, wait_for_ever

from tune_resume import RegistryCallback
from tune_resume._run.stalls import detection

from driver import RESULTS, answer, start

WAY = sys.argv[1]


class Walk(tune.Trainable):
    def stall(self, way):
        if way != WAY or self.config["seed"] != 1 or (LAB / "stalled").exists():
            return
        (LAB / "stalled").touch()
        if way == "native":
            ctypes.PyDLL(None).pause()  # with the GIL; the signal for the stacks ends this one
            ctypes.PyDLL(None).pause()
        elif way == "frozen":
            os.kill(os.getpid(), signal.SIGSTOP)
        wait_for_ever()

    def setup(self, config):
        self.stall("setup")
        self.generator = random.Random(config["seed"])
        self.value = 0

    def step(self):
        if self.iteration == 3:
            self.stall("native")
            self.stall("frozen")
        self.value += self.generator.random()
        return {"value": self.value}

    def save_checkpoint(self, folder):
        if self.iteration == 5:
            self.stall("save")
        Path(folder, "value").write_text(str(self.value))

    def load_checkpoint(self, folder):
        self.value = float(Path(folder, "value").read_text())


detection.LEAST_START_S = 15
start()
run_config = api.RunConfig(
    "exp",
    str(RESULTS),
    stop={"training_iteration": 5},
    checkpoint_config=api.CheckpointConfig(checkpoint_frequency=2),
    failure_config=api.FailureConfig(fail_fast=True),
    callbacks=[RegistryCallback(stalled_after="4s")],
)
tune_config = tune.TuneConfig(metric="value", mode="max", scheduler=HyperBandScheduler(max_t=243))
space = {"seed": tune.grid_search([1, 2])}
results = tune.Tuner(Walk, param_space=space, tune_config=tune_config, run_config=run_config).fit()
answer([[result.metrics["value"], Path(result.checkpoint.path, "value").read_text()] for result in results])
