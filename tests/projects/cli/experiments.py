"""Experiments in every state that the command tells apart. The test kills the last one."""

import os

from ray import tune
from ray.rllib.utils.error import EnvError

from tune_resume import RegistryCallback

from counting import Counter, count, this_lab, tuner
from driver import start


def flaky(config):
    if not (this_lab() / "env-is-fixed").exists():
        raise EnvError("The env string you provided ('ssa_env') is:\na) Not supported.")
    return len(config["size"])


def go(name, trainable, xs, callbacks, **options):
    space = {"x": tune.grid_search(xs), "steps": 5, "size": 3}
    tuner(trainable, space, callbacks=callbacks, run={"name": name}, **options).fit()


start()
go("healthy", count, [3], [RegistryCallback()])
go("failed", count, [12, 13], [RegistryCallback()])
go("unrecorded", count, [21], [])
go("twice", flaky, [1], [])
(this_lab() / "env-is-fixed").touch()
tune.Tuner.restore(os.environ["RESULTS"] + "/twice", flaky, resume_errored=True).fit()
go("exp", Counter, [1, 2], [RegistryCallback()], stop=8, checkpoints={"checkpoint_frequency": 2})
