"""PPO's speed under the metric guard, with an env that logs a custom metric at every step."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figures import around_median, row
from tests.counting import elsewhere
from tests.lab import Lab

BATCH, PAIRS_PER_ROUND = 64, 400

# Two processes, or two moments, differ by more than the guard costs. So one algorithm runs short
# iterations, with RLlib's own functions and the guarded ones put in by turns.
DUEL = """
import inspect, sys, time
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from tune_resume._rllib import metrics

class Log(RLlibCallback):
    def on_episode_step(self, *, episode, metrics_logger=None, **info):
        if {new_stack}:
            metrics_logger.log_value("length", len(episode))
        else:
            episode.custom_metrics["length"] = episode.length

start()
torch.set_num_threads(1)  # as in a trial
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).callbacks(Log)
config.api_stack(enable_rl_module_and_learner={new_stack}, enable_env_runner_and_connector_v2={new_stack})
config.training(train_batch_size={batch}, minibatch_size={batch}, num_epochs=1, lr=0.0).debugging(seed=0)
algorithm = config.build_algo()
algorithm.train()

owners = [module for name, module in list(sys.modules.items()) if name.startswith("ray.rllib")]
owners += [value for module in owners for value in vars(module).values() if isinstance(value, type)]

def functions():
    return {{(owner, n, f) for owner in owners for n, f in vars(owner).items() if inspect.isfunction(f)}}

before = functions()
metrics.guard("sanitize")
versions = {{"plain": before - functions(), "ours": functions() - before}}
assert len(versions["plain"]) == len(versions["ours"]) > 0

speeds = {{"plain": [], "ours": []}}
for pair in range({pairs}):
    for side in sorted(speeds, reverse=pair % 2):
        for owner, name, function in versions[side]:
            setattr(owner, name, function)
        began = time.perf_counter()
        algorithm.train()
        speeds[side].append({batch} / (time.perf_counter() - began))
answer(speeds)
"""


def throughput(folder: Path, rounds: int) -> Iterator[str]:
    for stack in ("old", "new"):
        plain, ours = [], []
        for number in range(rounds):
            with contextlib.closing(Lab(folder / f"{stack}-{number}")) as lab:
                code = DUEL.format(pairs=PAIRS_PER_ROUND, batch=BATCH, new_stack=stack == "new")
                speeds = elsewhere(lab, code).answer
            plain += speeds["plain"]
            ours += speeds["ours"]
        ratios = [guarded / bare for guarded, bare in zip(ours, plain, strict=True)]
        low, high = around_median(ratios)
        result = f"{median(ratios):.3f} x ({low:.3f} to {high:.3f})"
        cells = f"{median(plain):,.0f} /s", f"{median(ours):,.0f} /s", result
        yield row(f"PPO's env steps, {stack} stack", *cells)
