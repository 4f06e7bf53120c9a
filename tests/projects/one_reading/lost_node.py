"""The first trial of each search loses its node, or fails. The searchers note what they hear."""

from ray import tune
from ray.tune.search import ConcurrencyLimiter
from ray.tune.search.optuna import OptunaSearch

from tune_resume import RegistryCallback, safe_restore

from counting import api, tuner
from driver import LAB, RESULTS, answer, start


class Noting(tune.search.Searcher):
    def __init__(self, waits=False):
        super().__init__("value", "max")
        self.waits, self.suggested, self.ends = waits, 0, []

    def suggest(self, trial_id):
        if self.waits and len(self.ends) < self.suggested:
            return None
        self.suggested += 1
        return {"x": self.suggested}

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.ends.append("error" if error else result["value"])


def objective(config):
    if (fault := LAB / "fault").exists():
        text = fault.read_text()
        fault.unlink()
        raise RuntimeError(text)
    api.report({"value": 10 * config["x"]})


def resumed_searcher(name, searcher, fault, space=None, **options):
    (LAB / "fault").write_text(fault)
    search = {"search_alg": searcher, "num_samples": 3}
    assert tuner(objective, space, callbacks=[RegistryCallback()], run={"name": name}, **search).fit().errors
    resumed = safe_restore(RESULTS / name, **options)
    assert not resumed.fit().errors
    return resumed.tune_config.search_alg


def values_in(limiter):
    return sorted(trial.value or 0 for trial in limiter.searcher._ot_study.trials)


def optuna():
    return ConcurrencyLimiter(OptunaSearch(points_to_evaluate=[{"x": x} for x in (1, 2, 3)]), 1)


start()
lost, space = "its node has died", {"x": tune.randint(1, 9)}
answer(
    {
        "limited": resumed_searcher("limited", ConcurrencyLimiter(Noting(), 1), lost).searcher.ends,
        "waiting": resumed_searcher("waiting", Noting(waits=True), lost).ends,
        "optuna": values_in(resumed_searcher("optuna", optuna(), lost, space)),
        "optuna, failed": values_in(
            resumed_searcher("failed", optuna(), "a bug", space, resume_errored=True)
        ),
    }
)
