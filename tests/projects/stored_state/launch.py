"""Launch the experiment that the argument names."""

import sys

import project
from ray import train, tune

from tune_resume import RegistryCallback

from driver import RESULTS, start

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train

start()
algorithm = sys.argv[1]
tune.Tuner(
    algorithm,
    param_space=project.dqn() if algorithm == "DQN" else project.ppo(project.WithDatabase),
    run_config=api.RunConfig(
        name="exp",
        storage_path=str(RESULTS),
        stop={"training_iteration": project.LAST_ITERATION},
        checkpoint_config=api.CheckpointConfig(checkpoint_frequency=3, num_to_keep=2),
        callbacks=[RegistryCallback()],
    ),
).fit()
