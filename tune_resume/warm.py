"""Start the policies of a new experiment from trained weights."""

from __future__ import annotations

import logging
import os
import pickle
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from tune_resume._rllib import warm
from tune_resume._rllib.loading import building as loading
from tune_resume._rllib.loading.selection import select
from tune_resume._rllib.warm import internals as rllib_warm
from tune_resume._rllib.warm import weights
from tune_resume.errors import ResumeError, did_you_mean
from tune_resume.handles import artifact_of

logger = logging.getLogger(__name__)

Config = TypeVar("Config")
_OPTIONS = ("path", "policy_id", "trial", "checkpoint", "metric", "mode", "storage_filesystem")


def warm_start(config: Config, sources: Mapping[str, Any], *, freeze: Iterable[str] = ()) -> Config:
    """A copy of `config`, an `AlgorithmConfig` or a dict, whose named policies start from trained weights.

    Each value of `sources` is a path, a pair `(path, policy_id)`, or a dict of `load_policy`'s arguments. The
    path may also be a torch state dict or a Keras `.h5` file. The weights are read now and stored with the
    new experiment. `freeze` names policies that are not trained.

    Call it last: it extends the callbacks and `policies_to_train` that `config` has at this moment.
    """
    result: Any = dict(config) if isinstance(config, Mapping) else config.copy(copy_frozen=False)  # type: ignore[attr-defined]
    multi_agent = result
    if isinstance(result, dict) and "policies" in result.get("multiagent", {}):
        multi_agent = result["multiagent"] = dict(result["multiagent"])
    policies = list(multi_agent.get("policies") or ["default_policy"])
    frozen = [freeze] if isinstance(freeze, str) else list(freeze)
    key = "callbacks" if isinstance(result, dict) and "callbacks_class" not in result else "callbacks_class"

    problems = _unknown("sources", sources, policies) + _unknown("freeze", frozen, policies)
    read = {}
    for policy_id, source in sources.items():
        try:
            read[policy_id] = _read(**_arguments(source))
        except ResumeError as error:
            problems += [f"The source of {policy_id!r}: {problem}" for problem in error.problems]
    trained = _without(multi_agent.get("policies_to_train"), frozen, policies)
    if frozen and not trained:
        problems.append("freeze leaves no policy to train. To only run trained policies, use load_agent.")
    callbacks = result.get(key)
    if not (callbacks is None or callable(callbacks) or isinstance(callbacks, list | tuple)):
        problems.append(f"The config's callbacks are {callbacks!r}. Give the class itself.")
    if problems:
        raise ResumeError(*problems)

    result[key] = warm.with_sources(callbacks, read)
    if frozen:
        multi_agent["policies_to_train"] = trained
    return result  # type: ignore[no-any-return]


def _unknown(argument: str, names: Iterable[str], policies: Collection[str]) -> list[str]:
    return [
        f"{argument} names the policy {name!r}, but the config has {', '.join(map(repr, sorted(policies)))}."
        + did_you_mean(str(name), policies)
        for name in names
        if name not in policies
    ]


def _without(trained: Any, frozen: Collection[str], policies: Collection[str]) -> Any:
    if callable(trained):
        return lambda policy_id, batch=None: policy_id not in frozen and trained(policy_id, batch)
    return sorted(set(policies if trained is None else trained) - set(frozen))


def _arguments(source: Any) -> Mapping[str, Any]:
    if isinstance(source, str | os.PathLike):
        return {"path": source}
    if isinstance(source, tuple | list) and len(source) == 2:
        return {"path": source[0], "policy_id": source[1]}
    if isinstance(source, Mapping) and "path" in source and set(source) <= set(_OPTIONS):
        return source
    raise ResumeError(
        f"{source!r} is not a path, a pair (path, policy_id), or a dict with keys from {', '.join(_OPTIONS)}."
    )


def _read(path: str | os.PathLike[str], policy_id: str | None = None, **choice: Any) -> warm.Source:
    file = Path(path).expanduser()
    if file.is_file():
        if policy_id is not None or choice:
            raise ResumeError(f"{file} is a weights file, so there is nothing to choose. Give only its path.")
        if weights.is_h5(file):
            return warm.Source(str(file), artifact_of(file.read_bytes(), "weights.h5"), is_keras=True)
        return _carried(str(file), weights.read_state_dict(file), None)

    selected = select(path, **choice)
    with selected.directory() as checkpoint, loading.explained(checkpoint, selected.description):
        folder = loading.choose_policy(checkpoint, policy_id, selected.description)
        arrays, by_agent = rllib_warm.stored_weights(checkpoint, folder, weights.read_data)
    description = f"{folder.name!r} of {selected.description}"
    statistics = next(iter(by_agent.values())) if len(by_agent) == 1 else by_agent.get(folder.name)
    if by_agent and statistics is None:
        logger.warning(
            "The observation filter of %s starts afresh: its statistics are kept for the agents %s, "
            "and none is named like the policy.",
            description,
            list(by_agent),
        )
    return _carried(description, weights.by_name(arrays), statistics)


def _carried(description: str, arrays: dict[str, Any], statistics: Any) -> warm.Source:
    """In an artifact rather than in the config, which Tune logs with every result."""
    data = pickle.dumps({"weights": arrays, "statistics": statistics}, protocol=4)
    return warm.Source(description, artifact_of(data, "weights.pkl"))
