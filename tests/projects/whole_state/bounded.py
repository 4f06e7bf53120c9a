"""Each iteration replaces a table of 20 MB. The trial then goes back to a checkpoint that gave it up."""

import json
import subprocess
import sys

import numpy
import worlds
from cases import config_of
from ray import tune
from runs import fit

from tune_resume import RegistryCallback, safe_restore

from driver import RESULTS, answer, start


class Replacing(worlds.Counting):
    def on_train_result(self, *, algorithm, result, **_):
        algorithm.table = numpy.random.default_rng().integers(256, size=20_000_000, dtype="u1")
        result["score"] = int(algorithm.iteration == 2)


def whole_checkpoints(name, keep_all_state):
    callbacks = [RegistryCallback(keep_all_state=keep_all_state)]
    search = tune.TuneConfig(metric="score", mode="max")
    config = config_of(f"PPO {sys.argv[1]} plain", callbacks=Replacing)
    fit("PPO", config, stop=6, name=name, callbacks=callbacks, tune_config=search)
    command = [sys.executable, "-m", "tune_resume", "status", RESULTS / name, "--trial", "best", "--json"]
    listing = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return [one["iteration"] for one in listing["checkpoints"] if one["is_whole"]]


start()
whole = {"bounded": whole_checkpoints("bounded", False), "all": whole_checkpoints("all", True)}
errors = safe_restore(RESULTS / "bounded", checkpoint=4).fit().errors
answer({"whole": whole, "errors after going back": len(errors)})
