"""What the programs that change, fail and clone a trial have in common."""

import random

import numpy
import torch
import worlds
from ray import train, tune

from tune_resume import RegistryCallback

from driver import LAB, RESULTS

air = tune if hasattr(tune, "RunConfig") else train


def fit(
    trainable,
    space,
    stop,
    name="exp",
    callbacks=None,
    keep=None,
    tune_config=None,
    is_function=False,
    **options,
):
    run = air.RunConfig(
        name=name,
        storage_path=str(RESULTS),
        stop={"training_iteration": stop},
        checkpoint_config=air.CheckpointConfig(
            checkpoint_frequency=0 if is_function else 1, num_to_keep=keep
        ),
        callbacks=[RegistryCallback()] if callbacks is None else callbacks,
        verbose=0,
        **options,
    )
    return tune.Tuner(trainable, param_space=space, run_config=run, tune_config=tune_config).fit()


def envs_of(runner):
    if runner.env is None:
        return []
    if hasattr(runner, "async_env"):
        return [env.unwrapped for env in runner.async_env.get_sub_environments()]
    return [env.unwrapped for env in runner.env.unwrapped.envs]


def look_at(algorithm):
    """Return what the algorithm has learned, as far as a test can tell."""
    group = vars(algorithm).get("env_runner_group") or algorithm.workers
    on_runners = getattr(group, "foreach_env_runner", None) or group.foreach_worker
    found = on_runners(lambda runner: [(e.level, len(e.wins), e.prize) for e in envs_of(runner)])
    seen = {"env": [env for envs in found for env in envs][-1], "draws": list(algorithm.draws)}
    if algorithm.local_replay_buffer is not None:
        return seen | {"buffer": len(algorithm.local_replay_buffer)}
    if vars(algorithm).get("learner_group") is None:
        policy = algorithm.get_policy()
        optimizer, coefficient, entropy = policy._optimizers[0], policy.kl_coeff, policy.entropy_coeff
    else:
        learner = algorithm.learner_group._learner
        optimizer, coefficient = learner.get_optimizer(), learner.curr_kl_coeffs_per_module["default_policy"]
        entropy = learner.entropy_coeff_schedulers_per_module["default_policy"].get_current_value()
    numbers = (
        optimizer.param_groups[0]["lr"],
        coefficient,
        entropy,
        next(iter(optimizer.state.values()))["step"],
    )
    return seen | dict(zip(("lr", "kl", "entropy", "updates"), map(float, numbers), strict=True))


class Looking(worlds.Counting):
    """Reports what there is at the end of each iteration, and what there was right after a restore."""

    loaded = None

    def on_checkpoint_loaded(self, *, algorithm, **_):
        self.loaded = look_at(algorithm) if hasattr(algorithm, "draws") else "too early"

    def on_train_result(self, *, algorithm, result, **_):
        super().on_train_result(algorithm=algorithm, result=result)
        result["seen"] = {"now": look_at(algorithm), "loaded": self.loaded}


class Cursed(worlds.Corridor):
    """Crashes at its 150th step, and from then on whenever it draws the number that it drew there."""

    total = 0

    def step(self, action):
        self.total, number, curse = self.total + 1, str(self.np_random.random()), LAB / "curse"
        if self.total == 150 and not curse.exists():
            curse.write_text(number)
        if curse.exists() and curse.read_text() == number:
            raise RuntimeError("cursed")
        return super().step(action)


class Dice(tune.Trainable):
    """A class trainable that saves nothing of its generators."""

    def step(self):
        return {"throws": [random.random(), numpy.random.rand(), torch.rand(1).item()]}

    def save_checkpoint(self, folder):
        return {}

    def load_checkpoint(self, state):
        pass
