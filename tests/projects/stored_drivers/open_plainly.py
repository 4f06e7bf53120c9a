"""Open the experiment with plain Ray, and print the config and the newest checkpoint of each trial."""

import os

import project
from ray import tune

from driver import EXP, answer

results = sorted(tune.Tuner.restore(EXP, project.Trainable).get_results(), key=lambda result: result.path)
# A result has no config before its trial has reported.
trials = sorted(tune.ExperimentAnalysis(EXP).trials, key=lambda trial: trial.trial_id)
configs = [trial.config.get("env_config", trial.config) for trial in trials]
answer(
    {
        "configs": [{name: repr(value) for name, value in config.items()} for config in configs],
        "checkpoints": [result.checkpoint and os.path.basename(result.checkpoint.path) for result in results],
    }
)
