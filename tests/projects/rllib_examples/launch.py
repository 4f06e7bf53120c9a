"""Runs one of RLlib's installed examples where it is, with our callback, small sizes and a stopping rule.

Arguments: the example's module, and then its own. The driver waits to be killed in the sixth iteration.
"""

import os
import runpy
import sys
import threading

from ray import tune

from tune_resume import RegistryCallback

from driver import LAB, RESULTS, start


class WaitForTheKill(tune.Callback):
    def on_trial_result(self, result, **_):
        if result["training_iteration"] == 6 and not (LAB / "waiting").exists():
            (LAB / "waiting").touch()
            threading.Event().wait()


class SmallTuner(tune.Tuner):
    def __init__(self, trainable, *, param_space, run_config, **options):
        param_space.training(train_batch_size_per_learner=200, train_batch_size=200)
        if getattr(param_space, "minibatch_size", None):
            param_space.training(minibatch_size=100, num_epochs=2)
        run_config.name, run_config.storage_path, run_config.verbose = "exp", str(RESULTS), 0
        run_config.stop = {"training_iteration": 6}
        run_config.checkpoint_config = tune.CheckpointConfig(checkpoint_frequency=3)
        run_config.callbacks = [*(run_config.callbacks or []), RegistryCallback(), WaitForTheKill()]
        super().__init__(trainable, param_space=param_space, run_config=run_config, **options)


if __name__ == "__main__":
    os.environ.pop("WANDB_API_KEY", None)  # with it, the examples would log to a server
    start(num_cpus=16)
    tune.Tuner, sys.argv = SmallTuner, sys.argv[1:]
    runpy.run_module(f"ray.rllib.examples.{sys.argv[0]}", run_name="__main__", alter_sys=True)
