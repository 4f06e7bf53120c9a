"""Resumes a failed trial under a searcher that notes each result, and forgets a trial at its end."""

from ray import train, tune

from tune_resume import RegistryCallback, safe_restore

from driver import EXP, LAB, RESULTS, answer, start

api = tune if hasattr(tune, "RunConfig") else train
broken = LAB / "broken"


class Listening(tune.search.Searcher):
    def __init__(self):
        super().__init__("step", "max")
        self.live, self.heard, self.ends = {}, [], 0

    def suggest(self, trial_id):
        self.live[trial_id] = []
        return {"x": 1}

    def on_trial_result(self, trial_id, result):
        self.heard.append(result["step"])
        self.live[trial_id].append(result["step"])

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.ends += 1
        del self.live[trial_id]


def objective(config):
    if broken.exists():
        api.report({"step": 1})
        raise RuntimeError("broken")
    for step in (2, 3):
        api.report({"step": step})


start()
broken.touch()
run_config = api.RunConfig(name="exp", storage_path=str(RESULTS), verbose=0, callbacks=[RegistryCallback()])
tune.Tuner(objective, tune_config=tune.TuneConfig(search_alg=Listening()), run_config=run_config).fit()
broken.unlink()
tuner = safe_restore(EXP, resume_errored=True)
errors = tuner.fit().num_errors
searcher = tuner.tune_config.search_alg
answer([searcher.heard, searcher.ends, errors])
