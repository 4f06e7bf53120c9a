"""A script that is simply started again after a kill. argv names the way in which it asks Ray to resume."""

import os
import sys

from ray import tune
from ray.tune.schedulers import ASHAScheduler

from tune_resume import RegistryCallback

from counting import count, tuner
from driver import EXP, RESULTS, answer, start


class Listed(tune.search.Searcher):
    """Suggests the numbers from 4 down, and notes how each trial has ended."""

    def __init__(self):
        super().__init__("value", "max")
        self.left, self.ends = [1, 2, 3, 4], []

    def suggest(self, trial_id):
        return {"x": self.left.pop(), "steps": 4}

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.ends.append(result["value"])

    def save(self, path):
        with open(path, "w") as file:
            file.write(repr((self.left, self.ends)))

    def restore(self, path):
        with open(path) as file:
            self.left, self.ends = eval(file.read())


def by_run(**options):
    analysis = tune.run(
        count,
        name="exp",
        storage_path=str(RESULTS),
        resume="AUTO",
        max_concurrent_trials=1,
        callbacks=[RegistryCallback()],
        verbose=0,
        **options,
    )
    return [trial.last_result["value"] for trial in analysis.trials]


os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "600"  # as in a large sweep, Tune's state is that of the start
grid = {"x": tune.grid_search([4, 3, 2, 1]), "steps": 4}
start()
if sys.argv[1] == "grid":
    answer(by_run(config=grid))
elif sys.argv[1] == "search":
    searcher = Listed()
    asha = ASHAScheduler(grace_period=3, reduction_factor=2)
    values = by_run(search_alg=searcher, scheduler=asha, metric="value", mode="max", num_samples=4)
    answer({"values": values, "heard": searcher.ends})
elif tune.Tuner.can_restore(EXP):
    answer([result.metrics["value"] for result in tune.Tuner.restore(EXP, count).fit()])
else:
    space = grid | {"unused": lambda: "an object, which Tune stores as a placeholder"}
    tuner(count, space, callbacks=[RegistryCallback()], max_concurrent_trials=1).fit()
