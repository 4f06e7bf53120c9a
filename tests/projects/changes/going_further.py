"""Finished experiments, resumed with other stopping rules, sample counts and configs."""

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from runs import again, grid, run

from tune_resume import safe_restore

from counting import Counter, count
from driver import LAB, RESULTS, answer, refusal, start


class Notes(tune.Callback):
    def __init__(self, name):
        self.name = name

    def on_trial_result(self, **info):
        with open(LAB / self.name, "a") as file:
            file.write(".")


start()
out = {}

run("longer", Counter, grid(1), stop=5, callbacks=[Notes("old")])
out["longer"] = again("longer", stop={"training_iteration": 12}, callbacks=[Notes("new")])
out["more"] = again("longer", num_samples=2, config={"scale": 10})
out["fewer"] = refusal(safe_restore, RESULTS / "longer", num_samples=1)
out["searched"] = refusal(safe_restore, RESULTS / "longer", config={"x": 3})
out["nonsense"] = refusal(safe_restore, RESULTS / "longer", stop=5, num_samples=0)

run("optuna", count, {"x": tune.uniform(0, 1), "steps": 1}, num_samples=4, search_alg=OptunaSearch(seed=3))
out["grown"] = again("optuna", num_samples=8)
out["at once"] = run(
    "optuna8", count, {"x": tune.uniform(0, 1), "steps": 1}, num_samples=8, search_alg=OptunaSearch(seed=3)
)

run(
    "asha", Counter, grid(5, 1), stop=4, scheduler=ASHAScheduler(max_t=50, grace_period=2, reduction_factor=2)
)
out["asha"] = again("asha", stop={"training_iteration": 6})

run("unsaved", count, {"x": 1, "every": 99}, stop=2)
out["unsaved"] = again("unsaved", stop={"training_iteration": 4})

out["typo"] = refusal(run, "typo", Counter, {"x": 1}, stop={"training_iterations": 3})
out["mended"] = again("typo", stop={"training_iteration": 3})
answer(out)
