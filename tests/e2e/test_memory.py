"""Searchers, schedulers and stoppers go on as in the run that was never interrupted."""

import pytest

from tests.counting import elsewhere, history, launch, trial_folders
from tests.lab import Lab, json_lines

pytestmark = [pytest.mark.every_ray, pytest.mark.slow]

LAUNCH = """
import numpy, optuna
from ray.tune.schedulers import *
from ray.tune.search import ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch
from ray.tune.stopper import MaximumIterationStopper


class StopsEveryThird(FIFOScheduler):
    seen = 0

    def on_trial_result(self, controller, trial, result):
        self.seen += result["training_iteration"] == 1
        return self.STOP if self.seen % 3 == 0 else self.CONTINUE


def run(name, copy_at, trainable, space, **options):
    callbacks = [RegistryCallback(), CopyAt(copy_at)]
    options = {"max_concurrent_trials": 1, "reuse_actors": True, **options}
    return summary(tuner(trainable, space, callbacks=callbacks, run={"name": name}, **options).fit())


start()
grid = lambda *xs: {"x": tune.grid_search(list(xs))}
every_step = {"checkpoint_frequency": 1}
numpy.random.seed(7)
tpe = OptunaSearch(sampler=optuna.samplers.TPESampler(seed=1, n_startup_trials=2))
runs = {
    "random": run("random", 5, count, {"x": tune.randint(0, 10**6), "steps": 2}, num_samples=6),
    "optuna": run(
        "optuna", 7, count, {"x": tune.uniform(0, 1), "steps": 2}, num_samples=7,
        search_alg=ConcurrencyLimiter(tpe, 1), max_concurrent_trials=None,
    ),
    "asha": run(
        "asha", 30, count, grid(5, 9, 1, 7, 10, 2),
        scheduler=ASHAScheduler(max_t=20, grace_period=2, reduction_factor=2),
    ),
    "median": run(
        "median", 15, Counter, grid(5, 9, 7, 1, 10, 2), stop=6, checkpoints={"checkpoint_frequency": 2},
        scheduler=MedianStoppingRule("training_iteration", grace_period=2, min_samples_required=2, min_time_slice=99),
    ),
    "own": run("own", 5, Counter, grid(1, 2, 3, 4, 5, 6), stop=3, checkpoints=every_step, scheduler=StopsEveryThird()),
    "stopper": run("stopper", 5, Counter, grid(1), stop=MaximumIterationStopper(8), checkpoints={"checkpoint_frequency": 3}),
    "hyperband": run(
        "hyperband", 8, Counter, grid(4, 9, 1, 7, 3, 8, 2, 6, 5), max_concurrent_trials=None,
        scheduler=HyperBandScheduler(max_t=9, reduction_factor=3),
    ),
    "pbt": run(
        "pbt", 13, Counter, grid(1, 5), stop=12, max_concurrent_trials=None,
        scheduler=PopulationBasedTraining(
            "training_iteration", perturbation_interval=3, quantile_fraction=0.5, synch=True,
            custom_explore_fn=lambda config: {**config, "x": config["x"] + 1},
        ),
    ),
    "async pbt": run(
        "async pbt", 20, count, {**grid(1, 5, 9), "steps": 14, "pause": 0.02}, max_concurrent_trials=None,
        scheduler=PopulationBasedTraining(
            "training_iteration", perturbation_interval=2, quantile_fraction=0.5, hyperparam_mutations={"x": [2, 4, 8]},
        ),
    ),
}
answer(runs)
"""
NAMES = ["random", "optuna", "asha", "median", "own", "stopper", "hyperband", "pbt"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("memory"))
    whole = launch(lab, LAUNCH).finish().answer
    lab.delete_project()
    code = f"""
        start()
        answer({{name: summary(safe_restore(f"{lab.results}/{{name}}-killed").fit()) for name in {[*NAMES, "async pbt"]}}})
    """
    resumed = elsewhere(lab, code)
    assert "without its memory" not in resumed.output
    return lab, whole, resumed.answer


def outcome(results):
    return [(result["config"], result["iteration"], result["value"]) for result in results]


@pytest.mark.parametrize("name", NAMES)
def test_a_resumed_search_ends_with_the_trials_of_the_uninterrupted_one(runs, name):
    lab, whole, resumed = runs
    assert outcome(resumed[name]) == outcome(whole[name])

    def histories(folder):
        return sorted(history(trial, "value") for trial in trial_folders(lab.results / folder))

    assert histories(f"{name}-killed") == histories(name)


def test_asynchronous_pbt_goes_on_with_its_mutated_configs(runs):
    """Its decisions depend on timing, so compare each trial with its own past."""
    lab, _, resumed = runs
    assert [(result["iteration"], result["error"]) for result in resumed["async pbt"]] == [(14, None)] * 3
    seen = {(0, 0)}
    trials = [
        json_lines(folder / "result.json") for folder in trial_folders(lab.results / "async pbt-killed")
    ]
    seen |= {(row["step"], row["value"]) for rows in trials for row in rows}
    for row in (row for rows in trials for row in rows):
        assert (row["step"] - 1, row["value"] - row["config"]["x"] * row["step"]) in seen


def test_the_schedulers_did_decide_something(runs):
    _, whole, _ = runs
    assert [result["iteration"] for result in whole["asha"]] == [20, 20, 2, 20, 20, 2]
    assert [result["iteration"] for result in whole["median"]] == [6, 6, 6, 2, 6, 2]
    assert [result["iteration"] for result in whole["own"]] == [3, 3, 1, 3, 3, 1]
    assert len({result["iteration"] for result in whole["hyperband"]}) > 1
    assert min(result["config"]["x"] for result in whole["pbt"]) > 5


def test_paused_trials_lose_no_rows(runs):
    lab, *_ = runs
    assert [history(folder) for folder in trial_folders(lab.results / "pbt")] == [list(range(1, 13))] * 2
