"""Read the sources of a warm start at the launch, and put them into the new experiment's config."""

import logging
import os
import pickle
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from tune_resume._rllib.loading.building import opened_policy
from tune_resume._rllib.loading.selection import select
from tune_resume._rllib.warm import Source, internals, weights, with_sources
from tune_resume.errors import ResumeError, did_you_mean
from tune_resume.handles import artifact_of

logger = logging.getLogger(__name__)

_OPTIONS = ("path", "policy_id", "launch", "trial", "checkpoint", "metric", "mode", "storage_filesystem")


def configure(config: Any, sources: Mapping[str, object], frozen: list[str]) -> Any:
    """Copy an `AlgorithmConfig` or a dict, so that it starts from `sources` and does not train `frozen`."""
    result = dict(config) if isinstance(config, Mapping) else config.copy(copy_frozen=False)
    multi_agent = result
    if isinstance(result, dict) and "policies" in result.get("multiagent", {}):
        multi_agent = result["multiagent"] = dict(result["multiagent"])
    policies = list(multi_agent.get("policies") or ["default_policy"])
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

    result[key] = with_sources(callbacks, read)
    if frozen:
        multi_agent["policies_to_train"] = trained
    return result


def _unknown(argument: str, names: Iterable[str], policies: Collection[str]) -> list[str]:
    return [
        f"{argument} names the policy {name!r}, but the config has {', '.join(map(repr, sorted(policies)))}."
        + did_you_mean(str(name), policies)
        for name in names
        if name not in policies
    ]


def _without(trained: Any, frozen: list[str], policies: list[str]) -> object:
    """Return `policies_to_train`, a function, a list or None for all, without the frozen policies."""
    if callable(trained):
        return lambda policy_id, batch=None: policy_id not in frozen and trained(policy_id, batch)
    return sorted(set(policies if trained is None else trained) - set(frozen))


def _arguments(source: object) -> Mapping[str, Any]:
    """Return the arguments of `_read` for each form in which a source can be given."""
    if isinstance(source, str | os.PathLike):
        return {"path": source}
    if isinstance(source, tuple | list) and len(source) == 2:
        return {"path": source[0], "policy_id": source[1]}
    if isinstance(source, Mapping) and "path" in source and set(source) <= set(_OPTIONS):
        return source
    raise ResumeError(
        f"{source!r} is not a path, a pair (path, policy_id), or a dict with keys from {', '.join(_OPTIONS)}."
    )


def _read(path: str | os.PathLike[str], policy_id: str | None = None, **choice: Any) -> Source:
    """Read a weights file, or one policy of a checkpoint, into an artifact."""
    file = Path(path).expanduser()
    if file.is_file():
        if policy_id is not None or choice:
            raise ResumeError(f"{file} is a weights file, so there is nothing to choose. Give only its path.")
        if weights.is_h5(file):
            return Source(str(file), artifact_of(file.read_bytes(), "weights.h5"), is_keras=True)
        return _stored(str(file), weights.read_state_dict(file), None)

    selected = select(path, **choice)
    with opened_policy(selected, policy_id) as (checkpoint, folder):
        arrays, by_agent = internals.stored_weights(checkpoint, folder, weights.read_data)

    description = f"{folder.name!r} of {selected.folder}"
    statistics = next(iter(by_agent.values())) if len(by_agent) == 1 else by_agent.get(folder.name)
    if by_agent and statistics is None:
        logger.warning(
            "The observation filter of %s starts afresh: its statistics are kept for the agents %s, "
            "and none is named like the policy.",
            description,
            list(by_agent),
        )
    return _stored(description, weights.by_name(arrays), statistics)


def _stored(description: str, arrays: weights.Arrays, statistics: object) -> Source:
    """Store the weights in an artifact, and not in the config, which Tune logs with every result."""
    data = pickle.dumps({"weights": arrays, "statistics": statistics}, protocol=4)
    return Source(description, artifact_of(data, "weights.pkl"))
