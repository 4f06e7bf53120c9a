"""Runs a trial for each case: launch.py ACTION CASE... The action is recorded, plain or plain-resume.

A case is "module.name", with "-seeded" if it sets seeds. All are functions, or all are one class.
"""

import sys

import classes
import looping
import own
from ledger import PASSES, SAVED_AFTER, api
from parts import seed
from ray import tune

from tune_resume import RegistryCallback

from driver import EXP, RESULTS, start

action, *cases = sys.argv[1:]
MODULES = {"own": own, "looping": looping, "classes": classes}


def found(case):
    module, name = case.removesuffix("-seeded").split(".")
    return getattr(MODULES[module], name)


def fit(config):
    seed(config)
    found(config["case"])(config)


is_class = cases[0].startswith("classes.")
trainable = found(cases[0]) if is_class else fit
space = {
    "case": tune.grid_search(cases),
    "seed": tune.sample_from(lambda spec: 0 if spec["case"].endswith("-seeded") else None),
}
has_no_checkpoints = action != "recorded" and trainable is classes.Bare
every = SAVED_AFTER if is_class and not has_no_checkpoints else 0
# Plain Ray 2.8 would store its state, which the test waits for, only after five minutes.
sync = api.SyncConfig() if action == "recorded" else api.SyncConfig(sync_period=0)
run = api.RunConfig(
    name="exp",
    storage_path=str(RESULTS),
    stop={"training_iteration": PASSES} if is_class else None,
    checkpoint_config=api.CheckpointConfig(checkpoint_frequency=every, checkpoint_at_end=False),
    callbacks=[RegistryCallback()] if action == "recorded" else [],
    sync_config=sync,
    verbose=0,
)
folders = tune.TuneConfig(trial_dirname_creator=lambda trial: trial.config["case"], reuse_actors=False)
start(num_cpus=32)
if action == "plain-resume":
    tuner = tune.Tuner.restore(EXP, trainable, param_space=space)
else:
    tuner = tune.Tuner(trainable, param_space=space, tune_config=folders, run_config=run)
assert not tuner.fit().errors
