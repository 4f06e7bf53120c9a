"""A loop that gets Ctrl-C after its even iterations: caught, not caught, and with a handler of its own."""

import contextlib
import signal

from ray.rllib.algorithms.ppo import PPOConfig

from tune_resume import resume_or_build
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.folder import Folder

from driver import EXP, answer, start


def saved():
    [trial] = read_experiment(Folder.at(EXP)).in_order()
    return [point.iteration for point in trial.points if point.checkpoint]


def train(algorithm, until):
    while algorithm.iteration < until:
        algorithm.train()
        if algorithm.iteration % 2 == 0:
            signal.raise_signal(signal.SIGINT)


start()
config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
config.training(train_batch_size=128, num_epochs=1)
out = {}
with contextlib.suppress(KeyboardInterrupt), resume_or_build(config, EXP) as algorithm:
    with contextlib.suppress(KeyboardInterrupt):
        train(algorithm, 9)
    out["saved when caught"] = saved()
    train(algorithm, 9)
out["saved when left"] = saved()

heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(1))
with resume_or_build(config, EXP) as algorithm:
    train(algorithm, 6)
out["own handler"] = [len(heard), algorithm.iteration]
answer(out)
