"""Launch the PPO experiment. With one CPU, the second trial waits for the first."""

import os

import project
import ray
from ray import train, tune

from tune_resume import RegistryCallback

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train

ray.init(num_cpus=1, include_dashboard=False)
project.register()
tune.Tuner(
    project.Trainable,
    param_space=project.param_space(),
    run_config=api.RunConfig(
        name="exp",
        storage_path=os.environ["RESULTS"],
        stop={"training_iteration": 4},
        checkpoint_config=api.CheckpointConfig(checkpoint_frequency=2),
        callbacks=[RegistryCallback()],
    ),
).fit()
