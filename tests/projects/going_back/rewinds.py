"""Runs two walks of six steps, forks one, and takes it back in several ways."""

import json
import sys
from pathlib import Path

from ray import tune
from walks import Walk, walk

from tune_resume import RegistryCallback, fork, safe_restore

from counting import tuner
from driver import EXP, RESULTS, answer, refusal, start


def rows(results):
    lines = Path(results.get_best_result().path, "result.json").read_text().splitlines()
    return [[row["value"], row["own"]] for row in map(json.loads, lines)]


start()
is_class = sys.argv[1] == "class"
trainable = Walk if is_class else tune.with_parameters(walk, stride=1)
saving = {"checkpoint_frequency": 1} if is_class else {}
space = {"lr": tune.grid_search([1.0, -1.0]), "scale": 1}
results = tuner(trainable, space, callbacks=[RegistryCallback()], stop=6, checkpoints=saving).fit()
trial = results.get_best_result().metrics["trial_id"]
seen = {"first": rows(results), "absent": refusal(safe_restore, EXP, trial=trial, checkpoint=9)}
seen["searched"] = refusal(safe_restore, EXP, checkpoint=3, config={"lr": 2.0})
for name in ("same", "changed"):
    fork(EXP, RESULTS / name, trial=trial, checkpoint=3)
seen["again"] = rows(safe_restore(EXP, trial=trial, checkpoint="best", metric="peak", mode="max").fit())
longer = {"training_iteration": 7}
seen["reseeded"] = rows(safe_restore(EXP, trial=trial, checkpoint=3, reseed=True, stop=longer).fit())
answer(seen)
