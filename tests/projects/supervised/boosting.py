"""XGBoost with Ray's callback, in the ways that its checkpoints can fall."""

from typing import NamedTuple

import numpy
import xgboost
from gates import wait_at
from ray import tune
from ray.tune.integration.xgboost import TuneReportCheckpointCallback

ROUNDS = 9


class Case(NamedTuple):
    frequency: int
    killed_after: int | None  # rounds; None is after `xgboost.train` has returned
    loads: bool = True
    pretrained: int = 0  # rounds
    seed: int | None = 0
    subsample: float = 1
    stops_early: bool = False


CASES = {
    "even": Case(3, 5),
    "uneven": Case(4, 6),
    "only_at_end": Case(0, 5),
    "after_last_round": Case(4, ROUNDS),
    "even_after_end": Case(3, None),
    "uneven_after_end": Case(4, None),
    "pretrained": Case(3, 5, pretrained=2),
    "stops_early": Case(3, 5, stops_early=True),
    "sampled": Case(1, 5, subsample=0.7),
    "guide": Case(1, 5, loads=False),
    "unseeded_guide": Case(1, 2, loads=False, seed=None),
}


class Gate(xgboost.callback.TrainingCallback):
    def __init__(self, case, rounds):
        self.case, self.rounds = case, rounds

    def after_iteration(self, model, epoch, evals_log):
        if epoch + 1 == self.rounds:
            wait_at("kill", self.case)


def data(seed=0):
    x = numpy.random.default_rng(seed).normal(size=(200, 4))
    return xgboost.DMatrix(x, numpy.sin(x.sum(1)))


def boost(rounds, model, callbacks=(), seed=0, subsample=1):
    rows = data(seed)
    options = {"evals": [(rows, "eval")], "xgb_model": model, "callbacks": callbacks, "verbose_eval": False}
    return xgboost.train({"max_depth": 3, "nthread": 1, "subsample": subsample}, rows, rounds, **options)


def fit(config):
    name, case = config["case"], CASES[config["case"]]
    model = boost(case.pretrained, None) if case.pretrained else None
    if case.loads and (checkpoint := tune.get_checkpoint()):
        model = TuneReportCheckpointCallback.get_model(checkpoint)
    left = case.pretrained + ROUNDS - (model.num_boosted_rounds() if model else 0)
    report = TuneReportCheckpointCallback({"loss": "eval-rmse"}, frequency=case.frequency)
    callbacks = [report, Gate(name, case.killed_after)]
    if case.stops_early:  # no round is better than the first by so much
        left += 10
        callbacks.append(xgboost.callback.EarlyStopping(rounds=ROUNDS - 1, min_delta=100))
    boost(left, model, callbacks, case.seed, case.subsample)
    wait_at("kill", name)
