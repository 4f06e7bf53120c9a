"""Loops with a failing iteration, an odd metric, an attribute set at each start and bad arguments."""

import collections

from looping import Seeding, seeded
from ray.rllib.algorithms import AlgorithmConfig

from tune_resume import resume_or_build

from driver import EXP, LAB, answer, refusal, start


class Odd(Seeding):
    def on_episode_end(self, *, episode, **_):
        episode.custom_metrics["odd"] = None

    def on_train_result(self, **_):
        if (LAB / "fail").exists():
            raise ZeroDivisionError("half way")


def run(end, config=None, path=EXP, **options):
    config = config or seeded("PPO old remote_plain", callbacks=Odd, num_env_runners=1)
    with resume_or_build(config, path, **options) as algorithm:
        began, algorithm.window = algorithm.iteration, collections.deque()
        while algorithm.iteration < end:
            try:
                algorithm.window.append(algorithm.train()["training_iteration"])
            except ZeroDivisionError:
                break
    algorithm.stop()
    return began


start()
seen = {"arguments": refusal(run, 1, AlgorithmConfig(), num_to_keep=0, checkpoint_frequency="2")}
seen["file"] = refusal(run, 1, path=__file__)
seen["began"] = [run(2)]
(LAB / "fail").touch()
seen["began"].append(run(3))
(LAB / "fail").unlink()
seen["began"].append(run(3))
answer(seen)
