"""PPO's speed under the metric guard, with an env that logs a custom metric at every step."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.figures import row, spread
from tests.counting import elsewhere
from tests.lab import Lab

# Whole runs differ by more than the guard costs, so two live algorithms take turns, one iteration each.
DUEL = """
import time

@ray.remote
class Trainer:
    def __init__(self, mode, new_stack):
        from tune_resume._rllib import metrics
        metrics.guard(mode)
        from ray.rllib.algorithms.ppo import PPOConfig
        from ray.rllib.callbacks.callbacks import RLlibCallback

        class Log(RLlibCallback):
            def on_episode_step(self, *, episode, metrics_logger=None, **info):
                if new_stack:
                    metrics_logger.log_value("length", len(episode))
                else:
                    episode.custom_metrics["length"] = episode.length

        config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).callbacks(Log)
        config.api_stack(enable_rl_module_and_learner=new_stack, enable_env_runner_and_connector_v2=new_stack)
        config.training(train_batch_size=256, minibatch_size=256, num_epochs=1, lr=0.0).debugging(seed=0)
        self.algorithm = config.build_algo()

    def speed(self):
        began = time.perf_counter()
        self.algorithm.train()
        return 256 / (time.perf_counter() - began)

start()
speeds = {{"off": [], "sanitize": []}}
for _ in range({pairs}):  # a process keeps its luck with memory layout, so there are several
    trainers = [(mode, Trainer.remote(mode, {new_stack})) for mode in speeds]
    ray.get([trainer.speed.remote() for _, trainer in trainers])
    for turn in range(24):
        for mode, trainer in trainers[:: -1 if turn % 2 else 1]:
            speeds[mode].append(ray.get(trainer.speed.remote()))
    for _, trainer in trainers:
        ray.kill(trainer)
answer(speeds)
"""


def throughput(folder: Path, rounds: int) -> Iterator[str]:
    for stack in ("old", "new"):
        with contextlib.closing(Lab(folder / stack)) as lab:
            speeds = elsewhere(lab, DUEL.format(pairs=rounds + 1, new_stack=stack == "new")).answer
        plain, ours = speeds["off"], speeds["sanitize"]
        ratio = median(guarded / bare for guarded, bare in zip(ours, plain, strict=True))
        cells = spread(plain, "/s"), spread(ours, "/s"), f"{ratio:.3f} x"
        yield row(f"PPO's env steps, {stack} stack", *cells, "at least 0.99 x", ratio >= 0.99)
