"""Launches that each try one promise of the callback, in one Ray."""

import threading

import ray
from ray import tune
from ray.tune.registry import ENV_CREATOR, _global_registry
from ray.tune.schedulers import FIFOScheduler

from tune_resume import RegistryCallback, safe_restore
from tune_resume._pickles import portable as pickling

from counting import Counter, count, tuner
from driver import LAB, RESULTS, answer, refusal, start, summary

out = {}


def run(name, trainable, space, callback=None, run=None, **options):
    callbacks = [callback or RegistryCallback()]
    return tuner(trainable, space, callbacks=callbacks, run={"name": name, **(run or {})}, **options).fit()


start()


@ray.remote(num_cpus=0)
class Store:
    def get(self):
        return 7


def uses_both(config, table):
    return {"value": ray.get(config["store"].get.remote()) + len(table)}


pickling.DATA_LIMIT = 1000
trainable, space = tune.with_parameters(uses_both, table=bytes(5000)), {"store": Store.remote()}
out["launched"] = run("handles", trainable, space)[0].metrics["value"]
out["not passed"] = refusal(safe_restore, RESULTS / "handles")
passed = safe_restore(RESULTS / "handles", trainable, param_space={"store": Store.remote()}, num_samples=2)
out["passed"] = [result.metrics["value"] for result in passed.fit()]

same_folder = {"trial_dirname_creator": lambda trial: "only"}
run("used", count, {"x": 1, "steps": 3}, **same_folder)
run("used", count, {"x": 2, "steps": 2}, **same_folder)
out["used"] = summary(safe_restore(RESULTS / "used").get_results())


def always():
    return RegistryCallback(checkpoint_every_s=0)


no_end = {"checkpoint_at_end": False}
run("clock", Counter, {"x": 1}, always(), stop=5, checkpoints=no_end)
run("no clock", Counter, {"x": 1}, RegistryCallback(checkpoint_every_s=None), stop=2, checkpoints=no_end)


class CannotSave(Counter):
    def save_checkpoint(self, folder):
        raise RuntimeError("not like this")


out["cannot save"] = summary(run("cannot save", CannotSave, {"x": 1}, always(), stop=3, checkpoints=no_end))


class Locks(FIFOScheduler):
    def on_trial_add(self, controller, trial):
        self.lock = threading.Lock()


out["locks"] = summary(run("locks", count, {"x": 1, "steps": 1}, scheduler=Locks()))


def which_env(config):
    return {"value": _global_registry.get(ENV_CREATOR, "same")({})}


for number in (1, 2):
    tune.register_env("same", lambda config, number=number: number)
    run(f"twin{number}", which_env, {})
out["twins"] = [safe_restore(RESULTS / f"twin{n}", num_samples=2).fit()[1].metrics["value"] for n in (1, 2)]

(LAB / "fail-3-3").touch()
run("plain", count, {"x": 3, "steps": 4})
(LAB / "fail-3-3").unlink()
out["plain"] = summary(tune.Tuner.restore(str(RESULTS / "plain"), count, resume_errored=True).fit())
out["after plain"] = summary(safe_restore(RESULTS / "plain", num_samples=2).fit())
for state in (RESULTS / "plain").glob("experiment_state*"):
    state.write_text("{")
out["restart"] = refusal(tune.Tuner.restore(str(RESULTS / "plain"), count).fit)
answer(out)
