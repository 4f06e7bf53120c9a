"""Launch the ASHA experiment. The loaded registry puts more of our names into its pickles."""

import os

import project
import ray
from ray import train, tune
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback
from ray.tune.schedulers import ASHAScheduler

from tune_resume import RegistryCallback, ResumeRegistry

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train

ray.init(num_cpus=1, include_dashboard=False)
project.register()
ResumeRegistry().save(project.LAB / "registry.zip")
registry = ResumeRegistry.load(project.LAB / "registry.zip")
scheduler = ASHAScheduler(max_t=6, grace_period=4, reduction_factor=4)
tune.Tuner(
    project.Trainable,
    param_space=project.param_space(),
    tune_config=tune.TuneConfig(metric="value", mode="max", scheduler=scheduler, max_concurrent_trials=1),
    run_config=api.RunConfig(
        name="exp",
        storage_path=os.environ["RESULTS"],
        checkpoint_config=api.CheckpointConfig(checkpoint_frequency=2),
        callbacks=[CSVLoggerCallback(), JsonLoggerCallback(), RegistryCallback(registry)],
    ),
).fit()
