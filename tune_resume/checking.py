"""Find a broken env, model or config in seconds, without a cluster."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tune_resume.errors import ResumeError

if TYPE_CHECKING:
    from tune_resume._rllib.check.models import Findings

MAX_BUILDS = 8


@dataclass(frozen=True)
class Report:
    """What `check` tried, and what it could not."""

    passed: tuple[str, ...]
    skipped: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"ok: {line}" for line in self.passed] + [f"not checked: {line}" for line in self.skipped]
        return "\n".join(lines)


def check(trainable: Any, param_space: Any = None) -> Report:
    """Try out what would be given to `Tuner`, in this process, and start no cluster.

    Every name must resolve and everything must pickle. For RLlib, the env is also built, reset and
    stepped, and the model runs a forward pass.

    Args:
        trainable: A function, a `Trainable` class or a registered name such as "PPO".
        param_space: A dict or an `AlgorithmConfig`, which may hold search spaces.

    Raises:
        ResumeError: With every problem that was found.
    """
    from tune_resume._pickles.culprits import unpicklable
    from tune_resume._rllib.check.internals import leaving_no_trace
    from tune_resume._rllib.check.models import Findings

    param_space = {} if param_space is None else param_space
    if not isinstance(param_space, dict) and not hasattr(param_space, "to_dict"):
        raise ResumeError(
            f"param_space is a {type(param_space).__name__}. Give a dict or an AlgorithmConfig."
        )
    with leaving_no_trace():
        in_space = unpicklable(param_space, "param_space")
        findings = Findings(list(_unusable(trainable)))
        findings.problems += [
            f"{culprit} cannot be pickled, so it cannot reach a worker. Put tune_resume.lazy(build_it) in "
            "its place, and call .get() where it is used."
            for culprit in unpicklable(trainable, "trainable") + in_space
        ]
        configs = _configs(_picklable_part(param_space) if in_space else param_space, findings)
        _try_configs(trainable, configs, findings, build=not in_space)
    if findings.problems:
        raise ResumeError(*dict.fromkeys(findings.problems))
    passed = ["every name resolves and everything pickles", *findings.passed]
    return Report(tuple(dict.fromkeys(passed)), tuple(dict.fromkeys(findings.skipped)))


def _unusable(trainable: Any) -> Iterator[str]:
    from ray import tune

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


def _picklable_part(value: Any) -> Any:
    """Tune and RLlib copy configs deeply. With None for what cannot be copied, names can still be checked."""
    from tune_resume._pickles.culprits import unpicklable

    if not unpicklable(value, ""):
        return value
    if isinstance(value, dict):
        return {key: _picklable_part(item) for key, item in value.items()}
    if hasattr(value, "update_from_dict"):
        config = copy.copy(value)
        vars(config).update(_picklable_part(vars(value)))
        return config
    return None


def _configs(param_space: Any, findings: Findings) -> list[dict[str, Any]]:
    from tune_resume._rllib.check.internals import variants
    from tune_resume._rllib.check.models import explain

    try:
        return list(variants(param_space if isinstance(param_space, dict) else param_space.to_dict()))
    except Exception as error:
        findings.problems.append(f"No config can be drawn from param_space: {explain(error)}")
        return []


def _try_configs(trainable: Any, configs: list[dict[str, Any]], findings: Findings, *, build: bool) -> None:
    from tune_resume._rllib.check import models as preflight
    from tune_resume._worker.names import unresolved

    missing = unresolved(trainable, configs)
    findings.problems += missing
    algorithm_class = None if unresolved(trainable, []) else _algorithm_class(trainable)
    if not (build and algorithm_class):
        return
    distinct: dict[str, Any] = {}
    for settings in configs:
        resolves = not (missing and unresolved(trainable, [settings]))
        if resolves and (config := preflight.validated(algorithm_class, settings, findings)) is not None:
            distinct.setdefault(preflight.shape_of(settings), config)
    for config in list(distinct.values())[:MAX_BUILDS]:
        preflight.try_out(algorithm_class, config, findings)
    if len(distinct) > MAX_BUILDS:
        findings.skipped.append(f"{len(distinct) - MAX_BUILDS} more variants of the env or the model")


def _algorithm_class(trainable: Any) -> Any:
    from tune_resume._ray.registry import trainable_class

    found = trainable_class(trainable) if isinstance(trainable, str) else trainable
    is_rllib = any(base.__module__.startswith("ray.rllib.") for base in getattr(found, "__mro__", ()))
    return found if is_rllib else None
