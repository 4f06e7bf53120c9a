"""Launches 24 short trials and stops in the last, or resumes them. Either way it tells what Tune knows."""

import sys

from ray import tune

from tune_resume import RegistryCallback, safe_restore

from counting import Counter, tuner
from driver import EXP, LAB, answer, start


class StopInTheLast(tune.Callback):
    def on_trial_result(self, trial, trials, **info):
        (LAB / "seen").write_text(str([each.config["x"] for each in trials]))
        if trial.config["x"] == 24 and sys.argv[1] == "launch":
            raise KeyboardInterrupt


start()
if sys.argv[1] == "launch":
    space, saving = {"x": tune.grid_search(list(range(1, 25)))}, {"checkpoint_frequency": 1}
    options = {"callbacks": [RegistryCallback(), StopInTheLast()], "reuse_actors": True}
    tuner(Counter, space, stop=2, checkpoints=saving, max_concurrent_trials=1, **options).fit()
results = safe_restore(EXP).fit()
saved = tune.ExperimentAnalysis(EXP).trials
answer(
    {
        "results": [[r.config["x"], r.metrics["value"], len(r.best_checkpoints)] for r in results],
        "saved": sorted([t.config["x"], t.status, t.metric_analysis["value"]["min"]] for t in saved),
    }
)
