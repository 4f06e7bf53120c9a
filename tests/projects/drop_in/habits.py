"""Does what scripts do around `Tuner.restore`, to an experiment that was launched without the callback."""

from pathlib import Path

from ray import tune

from tune_resume import safe_restore

from counting import Counter, tuner
from driver import EXP, answer, refusal, start


def iteration_in(path):
    [trial] = tune.ExperimentAnalysis(str(path)).trials
    return trial.last_result["training_iteration"]


start()
tuner(Counter, {"x": 1}, stop=2, callbacks=None).fit()
[first_state] = Path(EXP).glob("experiment_state-*.json")
seen = {"other_keys": refusal(safe_restore, EXP, Counter, param_space={"y": 1})}

safe_restore(EXP, Counter, param_space={"x": 1}, stop={"training_iteration": 4}).fit()
seen["iterations"] = [iteration_in(first_state), iteration_in(EXP)]

max(Path(EXP).glob("experiment_state-*.json")).write_text("{}")
seen["without_state"] = safe_restore(EXP).get_results()[0].metrics["training_iteration"]
answer(seen)
