"""Experiments that failed, ran out of time or do not fit the machine, and their resumes."""

import json
import os

import ray
from ray import tune
from runs import again, grid, run

from counting import Counter, api, count
from driver import LAB, RESULTS, answer, refusal, start

start()
out = {}

(LAB / "fail-1-3").touch()
(LAB / "fail-2-1").touch()
fail_fast = {"failure_config": api.FailureConfig(fail_fast=True)}
out["failed"] = run("failing", count, {**grid(1, 2, 3), "steps": 4}, max_concurrent_trials=None)
out["skipped"] = again("failing")
(LAB / "hold-4-2").touch()
run("fast", count, {**grid(1, 4, 5), "steps": 4}, run=fail_fast, max_concurrent_trials=2)
for marker in ("fail-1-3", "fail-2-1", "hold-4-2"):
    (LAB / marker).unlink()
(LAB / "steps.jsonl").unlink()
out["both"] = again("failing", resume_errored=True, restart_errored=True)
out["rerun"] = sorted(
    [line["x"], line["step"]] for line in map(json.loads, (LAB / "steps.jsonl").read_text().splitlines())
)
out["passed over"] = again("fast", resume_unfinished=False)
out["fast"] = again("fast")

run("crash", lambda config: os._exit(1), {})
again("crash")

(LAB / "hold-6-3").touch()
out["cut"] = run("budget", count, {**grid(6, 7), "steps": 4}, time_budget_s=4)
(LAB / "hold-6-3").unlink()
out["spent"] = again("budget")
out["renewed"] = again("budget", time_budget_s=600)


class Deadline(tune.Stopper):
    seen = 0

    def __call__(self, trial_id, result):
        self.seen += 1
        return False

    def stop_all(self):
        return self.seen >= 6


def hyperband(name, stop):
    scheduler = tune.schedulers.HyperBandScheduler(max_t=9, reduction_factor=3)
    return run(
        name,
        Counter,
        grid(4, 9, 1, 7, 3, 8, 2, 6, 5),
        stop=stop,
        scheduler=scheduler,
        max_concurrent_trials=None,
    )


out["band"] = hyperband("band", Deadline())
out["band again"] = again("band", stop={})

run("big", tune.with_resources(Counter, {"cpu": 2}), grid(1, 2, 3), stop=1)
ray.shutdown()
start(num_cpus=1)
before = sorted((RESULTS / "big").rglob("*"))
out["too big"] = refusal(again, "big", stop={"training_iteration": 3})
assert sorted((RESULTS / "big").rglob("*")) == before


class MostAtOnce(tune.Callback):
    most = 0

    def on_step_end(self, trials, **info):
        self.most = max(self.most, sum(trial.status == "RUNNING" for trial in trials))


watch = MostAtOnce()
out["small"] = again(
    "big", stop={"training_iteration": 3}, resources={"cpu": 0.25}, max_concurrent_trials=2, callbacks=[watch]
)
out["most"] = watch.most

# Each trial now needs the whole cluster, so it can only start in the actor of the one before it.
run("reused", Counter, grid(1, 2, 3, 4), stop=1)
out["reused"] = again("reused", stop={"training_iteration": 2})
answer(out)
