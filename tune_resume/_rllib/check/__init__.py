"""The checks of `tune_resume.check`, which try a trainable and its configs without a cluster.

RLlib builds envs and models inside actors, where a mistake shows late and behind another error. These checks
draw configs as Tune does, build each distinct env and model in this process, and run them for a few steps.
Every problem is collected, so that the user hears of all of them at once.
"""

import contextlib
import copy
import inspect
from collections.abc import Iterator
from typing import NoReturn

import ray
from ray import tune

from tune_resume._common import generators
from tune_resume._pickles.culprits import unpicklable
from tune_resume._ray.patches import patched
from tune_resume._ray.registry import trainable_class
from tune_resume._rllib.check import internals
from tune_resume._rllib.check.models import Findings, NeedsCluster, explain, try_config
from tune_resume._rllib.hints import Algorithm, AlgorithmConfig
from tune_resume._rllib.internals import build_config
from tune_resume._worker.names import unresolved

MAX_BUILDS = 8
# Configs that agree in the keys with these words build the same env and models.
_MODEL_WORDS = ("env", "model", "module", "polic", "multiagent", "connector", "framework", "space", "hiddens")


def examine(trainable: object, param_space: dict[str, object] | AlgorithmConfig) -> Findings:
    """Run every check, and build at most `MAX_BUILDS` variants of an RLlib env and model."""
    with _leaving_no_trace():
        culprits = unpicklable(param_space, "param_space")
        findings = Findings(list(_unusable(trainable)), ["every name resolves and everything pickles"])
        findings.problems += [
            f"{culprit} cannot be pickled, so it cannot reach a worker. Put tune_resume.lazy(build_it) in "
            "its place, and call .get() where it is used."
            for culprit in unpicklable(trainable, "trainable") + culprits
        ]

        configs = _draw_configs(_picklable_part(param_space) if culprits else param_space, findings)
        findings.sample = next(iter(configs), {})
        missing = unresolved(trainable, configs)
        findings.problems += missing

        algorithm_class = _algorithm_class(trainable)
        if algorithm_class and not culprits:
            if missing:
                configs = [config for config in configs if not unresolved(trainable, [config])]
            _try_configs(algorithm_class, configs, findings)
    return findings


@contextlib.contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Start no cluster, and leave the random numbers of a seeded launch script as they were."""

    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NeedsCluster

    with contextlib.ExitStack() as stack:
        stack.enter_context(generators.kept())
        if not ray.is_initialized():  # Most of Ray's functions call `ray.init` by themselves.
            stack.enter_context(patched(ray, "init", lambda _: refuse))
            stack.enter_context(patched(ray, "get_gpu_ids", lambda _: list))  # which returns []
        yield


def _unusable(trainable: object) -> Iterator[str]:
    """Yield the reason why Tune cannot run the trainable, if there is one."""
    if isinstance(trainable, type):
        if not issubclass(trainable, tune.Trainable):
            yield f"The trainable {trainable.__name__} is a class that does not derive from tune.Trainable."
    elif callable(trainable):
        try:
            inspect.signature(trainable).bind({})
        except TypeError as error:
            yield (
                f"The trainable cannot be called with the config alone ({error}). "
                "Give it one argument, and pass others with tune.with_parameters."
            )
    elif not isinstance(trainable, str) and not hasattr(trainable, "as_trainable"):
        yield f"The trainable is a {type(trainable).__name__}. Give a function, a class or a registered name."


def _picklable_part(value: object) -> object:
    """Return `value` with None for what Tune and RLlib cannot copy, so that names can still be checked."""
    if not unpicklable(value, ""):
        return value
    if isinstance(value, dict):
        return {key: _picklable_part(item) for key, item in value.items()}
    if hasattr(value, "update_from_dict"):
        config = copy.copy(value)
        vars(config).update({key: _picklable_part(item) for key, item in vars(value).items()})
        return config
    return None


def _draw_configs(param_space: AlgorithmConfig, findings: Findings) -> list[dict[str, object]]:
    try:
        space = param_space if isinstance(param_space, dict) else param_space.to_dict()
        return list(internals.variants(space))
    except Exception as error:
        findings.problems.append(f"No config can be drawn from param_space: {explain(error)}")
        return []


def _algorithm_class(trainable: object) -> type[Algorithm] | None:
    """Return the trainable's class if it is an RLlib algorithm. Other trainables must not import RLlib."""
    if isinstance(trainable, str) and not unresolved(trainable, []):
        trainable = trainable_class(trainable)
    if not isinstance(trainable, type):
        return None
    return trainable if any(base.__module__.startswith("ray.rllib.") for base in trainable.__mro__) else None


def _try_configs(cls: type[Algorithm], configs: list[dict[str, object]], findings: Findings) -> None:
    """Validate every config, and try those that differ in their env or their models."""
    distinct: dict[str, AlgorithmConfig] = {}
    for settings in configs:
        try:
            config = build_config(cls, settings)
            config.validate()
        except Exception as error:
            findings.problems.append(f"RLlib refuses the config: {explain(error)}")
            continue
        variant = {key: value for key, value in settings.items() if any(word in key for word in _MODEL_WORDS)}
        distinct.setdefault(repr(variant), config)

    for config in list(distinct.values())[:MAX_BUILDS]:
        try_config(cls, config, findings)
    if len(distinct) > MAX_BUILDS:
        findings.skipped.append(f"{len(distinct) - MAX_BUILDS} more variants of the env or the model")
