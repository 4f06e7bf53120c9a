"""Warm-starts PPO from a checkpoint and from state dicts, on the API stack in STACK."""

import logging
import os
import shutil
from pathlib import Path

import project
import torch
from project import digest, filter_mean, local_runner, make_config

from tune_resume import ResumeError, load_algorithm, warm_start

from driver import answer

stack, results, found = os.environ["STACK"], Path(os.environ["RESULTS"]), {}
acting = "pi." if stack == "new" else ""  # the new stack's env runners have no value function
project.register()


def digests(weights, only=""):
    return {name: digest(each, only) for name, each in weights.items()}


def on_runner(runner):
    held = runner.module.get_state() if stack == "new" else runner.get_weights()
    return digests({name: held[name] for name in project.AGENTS.values()}, acting)  # 2.40 adds a spec


def on_runners(algorithm, function):
    if project.HAS_NEW_STACK:
        groups = algorithm.env_runner_group, algorithm.eval_env_runner_group
    else:
        groups = algorithm.workers, algorithm.evaluation_workers
    calls = (getattr(group, "foreach_env_runner", None) or group.foreach_worker for group in groups)
    return [value for call in calls for value in call(function)]


class Own(project.Digests):
    def on_algorithm_init(self, *, algorithm, **kwargs):
        self.seen = digests(algorithm.get_weights())


source = make_config(f"{stack}-solo").build()
saved = {}
for name in ("runner", "walker"):
    source.train()
    saved[name] = {key: value.copy() for key, value in source.get_weights()["default_policy"].items()}
source.save(str(results / "checkpoint_000000"))
torch.save({key: torch.tensor(value) for key, value in saved["runner"].items()}, results / "runner.pt")
found["source"] = {"all": digests(saved), "acting": digests(saved, acting)}
found["source_mean"] = filter_mean(local_runner(source))
sources = {"walker": (results / "checkpoint_000000", "default_policy"), "runner": results / "runner.pt"}

try:
    warm_start(make_config(f"{stack}-pair", size=5), sources).build()
except ResumeError as error:
    found["mismatch"] = error.problems

warnings = []
handler = logging.Handler(logging.WARNING)
handler.emit = lambda record: warnings.append(record.getMessage())
logging.getLogger("tune_resume").addHandler(handler)
unfiltered = make_config(f"{stack}-pair", filtered=False)
if stack == "new":
    torch.save(source.get_module().state_dict(), results / "acting.pt")
    unfiltered = warm_start(unfiltered, {"runner": results / "acting.pt"})
unfiltered = warm_start(unfiltered, {"walker": sources["walker"]}).build()
found["unfiltered"], found["warnings"] = digests(unfiltered.get_weights(), acting), list(warnings)

plain = make_config(f"{stack}-pair", runners=1).callbacks(Own).evaluation(evaluation_interval=100)
config = warm_start(plain, sources, freeze=["walker"])
found["untouched"] = plain.callbacks_class is Own and plain.policies_to_train is None
shutil.rmtree(results / "checkpoint_000000")
(results / "runner.pt").unlink()

algorithm = config.build()
callbacks = algorithm.callbacks[0] if isinstance(algorithm.callbacks, list) else algorithm.callbacks
found["seen_by_callback"] = callbacks.seen
found["runners"] = on_runners(algorithm, on_runner)
found["means"] = on_runners(algorithm, lambda runner: filter_mean(runner, "left"))
found["trained"] = algorithm.train()["digests"]
algorithm.save(str(results / "checkpoint_000001"))
algorithm.stop()
found["loaded"] = digests(load_algorithm(results / "checkpoint_000001").get_weights())

swapped = {"runner": {"path": results / "checkpoint_000001", "policy_id": "walker"}}
again = warm_start(make_config(f"{stack}-pair"), swapped).build()
found["before_restore"] = digests(again.get_weights())
again.restore(str(results / "checkpoint_000001"))
found["restored"] = digests(again.get_weights())
answer(found)
