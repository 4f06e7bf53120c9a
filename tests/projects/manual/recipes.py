"""Runs the recipes in the file in argv, and leaves two unrecorded experiments for the commands.

A function stands in for PPO under Tune, where it would take hours over them.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from training import train

import tune_resume

from counting import count, tuner
from driver import EXP, answer, start

config = {"steps": 1, "env_config": {}}
left_to_the_reader = {
    "path": EXP,
    "config": config,
    "ppo_config": PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0),
    "make_env": lambda config: None,
    "MyLogger": tune.Callback,
    "keras": SimpleNamespace(models=SimpleNamespace(load_model=lambda file: Path(file).read_text())),
}
page = {name: getattr(tune_resume, name) for name in tune_resume.__all__}
page |= {"__name__": "__main__", "tune": tune, **left_to_the_reader}

start()
Path("encoder.h5").write_text("weights")
tune.register_trainable("PPO", count)
tuner("PPO", config, callbacks=[tune_resume.RegistryCallback()], reuse_actors=True).fit()
exec(Path(sys.argv[1]).read_text(), page)
for name, trainable in (("old_ppo", "PPO"), ("old_sweep", train)):
    tuner(trainable, {"steps": 1}, callbacks=[], run={"name": name}).fit()
answer(page["encoder"])
