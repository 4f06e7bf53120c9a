"""Rehearses a class of this script before Ray has started, with bound data, and then launches it."""

from ray import tune

from tune_resume import check

from driver import RESULTS, answer, start

FACTOR = 1


class Summing(tune.Trainable):
    def setup(self, config, data):
        self.data = data

    def step(self):
        return {"total": sum(self.data) * FACTOR}

    def save_checkpoint(self, folder):
        return {"data": self.data}

    def load_checkpoint(self, state):
        self.data = state["data"]


bound = tune.with_parameters(Summing, data=[1, 2, 3])
report = check(bound, resume=True)
FACTOR = 10
start()
analysis = tune.run(bound, stop={"training_iteration": 1}, storage_path=str(RESULTS), verbose=0)
answer([report.exact, analysis.trials[0].last_result["total"]])
