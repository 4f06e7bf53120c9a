"""Runs one trial of one of Tune's installed examples where it is, with our callback and a stopping rule.

Arguments: the example's module, and the last iteration, in which the driver waits to be killed.
"""

import runpy
import sys
import threading

import ray
from ray import tune

from tune_resume import RegistryCallback

from driver import LAB, RESULTS, start

LAST = int(sys.argv.pop())


class WaitForTheKill(tune.Callback):
    def on_trial_result(self, result, **_):
        if result["training_iteration"] == LAST and not (LAB / "waiting").exists():
            (LAB / "waiting").touch()
            threading.Event().wait()


class SmallTuner(tune.Tuner):
    def __init__(self, trainable, *, tune_config, run_config=None, **options):
        run_config = run_config or tune.RunConfig()
        run_config.name, run_config.storage_path, run_config.verbose = "exp", str(RESULTS), 0
        run_config.stop = {"training_iteration": LAST}
        run_config.callbacks = [RegistryCallback(), WaitForTheKill()]
        tune_config.num_samples = 1
        super().__init__(trainable, tune_config=tune_config, run_config=run_config, **options)


if __name__ == "__main__":
    start(num_cpus=16)
    ray.init = lambda *_, **__: None
    tune.Tuner, sys.argv = SmallTuner, sys.argv[1:]
    runpy.run_module(f"ray.tune.examples.{sys.argv[0]}", run_name="__main__", alter_sys=True)
