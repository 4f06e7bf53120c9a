"""PBT replaces one of two DQN trials with a clone of the other, which has the same config but for `x`."""

import sys

from cases import config_of
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining
from runs import Looking, fit

from driver import answer, start


class Scoring(Looking):
    def on_train_result(self, *, algorithm, result, **_):
        super().on_train_result(algorithm=algorithm, result=result)
        result["score"] = algorithm.config.x


start()
config = config_of(f"DQN {sys.argv[1]} curriculum", callbacks=Scoring, evaluation_interval=None, seed=1)
space = config.to_dict() | {
    "x": tune.grid_search([0, 1]),
    "seed": tune.sample_from(lambda spec: spec.config.x),
}
scheduler = PopulationBasedTraining(
    "training_iteration", "score", "max", 2, quantile_fraction=0.5, synch=True, custom_explore_fn=dict
)
results = fit("DQN", space, 3, tune_config=tune.TuneConfig(scheduler=scheduler))
answer([result.metrics["seen"] for result in results])
