"""Experiments whose folders are copied in mid-run, while Tune's own upload is that of their start."""

import json
import os
import shutil
from pathlib import Path

from ray import tune
from ray.tune.schedulers import PopulationBasedTraining

from tune_resume import RegistryCallback, safe_restore

from counting import CopyAt, Counter, count, tuner
from driver import LAB, RESULTS, answer, start


class OwnLogger(tune.logger.LoggerCallback):
    def log_trial_result(self, iteration, trial, result):
        with open(Path(trial.local_path, "own.log"), "a") as log:
            print(result["step"], file=log)


def launch(name, trainable, space, copy_after, callbacks=(), **options):
    callbacks = [RegistryCallback(), *callbacks, CopyAt(copy_after)]
    tuner(trainable, space, callbacks=callbacks, run={"name": name}, **options).fit()
    return RESULTS / f"{name}-killed"


def files_of(folder):
    return {str(path): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def looks(results):
    return [
        {
            "steps": list(result.metrics_dataframe.get("step", [])),
            "value": result.metrics.get("value"),
            "x": result.config["x"],
            "checkpoints": len(result.best_checkpoints),
            "error": result.error and type(getattr(result.error, "cause", None)).__name__,
        }
        for result in results
    ]


os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "600"
start()
out = {}

(LAB / "fail-2-2").touch()
space = {"x": tune.grid_search([1, 2, 3]), "steps": 4, "every": 2}
killed = launch("sweep", count, space, 4 + 1 + 3, [OwnLogger()], max_concurrent_trials=1)
(LAB / "fail-2-2").unlink()
before = files_of(killed)
results = safe_restore(killed).get_results()
out["so far"] = looks(results)
out["best"] = [results.get_best_result().config["x"], len(results.get_dataframe())]
out["is untouched"] = files_of(killed) == before
out["resumed"] = looks(safe_restore(killed).fit())
out["own logs"] = [path.read_text().split() for path in sorted(killed.glob("*/own.log"))]
out["params"] = [json.loads(path.read_text())["x"] for path in sorted(killed.glob("*/params.json"))]

mutations = {"x": lambda: 7}
pbt = PopulationBasedTraining(
    "training_iteration", perturbation_interval=2, hyperparam_mutations=mutations, synch=True
)
space = {"x": tune.grid_search([1, 5])}
killed = launch("pbt", Counter, space, 10, stop=8, scheduler=pbt)
safe_restore(killed).fit()
out["perturbations"] = [
    [json.loads(line)[2] for line in (folder / "pbt_global.txt").read_text().splitlines()]
    for folder in (RESULTS / "pbt", killed)
]

same_folder = {"trial_dirname_creator": lambda trial: "only"}
shutil.move(launch("twice", count, {"x": 1, "steps": 6}, 4, **same_folder), RESULTS / "again")
tuner(count, {"x": 2, "steps": 2}, callbacks=[RegistryCallback()], run={"name": "again"}, **same_folder).fit()
out["launches"] = [
    looks(safe_restore(RESULTS / "again", **options).fit()) for options in ({"launch": 1}, {}, {"launch": 2})
]
answer(out)
