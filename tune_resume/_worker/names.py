"""Whether the names in a config resolve in this process."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tune_resume._code import modules
from tune_resume._plan.needs import Need, needs_of
from tune_resume._ray import registry as tune_registry


def unresolved(trainable: Any, configs: Iterable[Mapping[str, Any]]) -> list[str]:
    return list(map(explain, missing(trainable, configs)))


def explain(need: Need) -> str:
    return need.explain("The experiment", "not registered", known_names(need.category), "first")


def missing_at_resume(
    trainable: Any, configs: Mapping[str, Mapping[str, Any]], experiment: str
) -> dict[Need, str]:
    """`configs` are keyed by who has them, for the messages."""
    problems = {}
    for need in missing(trainable, configs.values()):
        who = next((who for who, config in configs.items() if need in needs_of(config)), "The experiment")
        absent = f"not recorded in {experiment} and not registered in this process"
        other_way = ", or pass it as trainable=" if need.category == "trainable" else ""
        when = f"before safe_restore(){other_way}; it is recorded from then on"
        problems[need] = need.explain(who, absent, known_names(need.category), when)
    return problems


def missing(trainable: Any, configs: Iterable[Mapping[str, Any]], may_import: bool = True) -> list[Need]:
    """A launch may not import: under plain Ray only workers do, and an import can do anything."""
    registered = tune_registry.read()
    absent = []
    is_rllib = tune_registry.is_rllib(trainable)
    if isinstance(trainable, str) and not is_rllib and ("trainable", trainable) not in registered:
        absent.append(Need("trainable", trainable))
    if is_rllib or absent:  # the keys of other trainables' configs mean whatever their authors like
        needs = dict.fromkeys(
            need for config in configs if is_rllib or _looks_like_rllib(config) for need in needs_of(config)
        )
        absent += [need for need in needs if need not in registered and not _rllib_can_find(need, may_import)]
    return absent


def known_names(category: str) -> list[str]:
    names = [name for kind, name in tune_registry.read() if kind == category]
    if category == "env":
        import gymnasium

        names += gymnasium.registry
    return names + (tune_registry.rllib_algorithms() if category == "trainable" else [])


def _looks_like_rllib(config: Mapping[str, Any]) -> bool:
    return "env" in config and "framework" in config


def _rllib_can_find(need: Need, may_import: bool) -> bool:
    module, _, attribute = need.name.rpartition(".")  # RLlib also takes the path of a class
    source = need.name.rpartition(":")[0] or ("ale_py" if need.name.startswith("ALE/") else module)
    if source and not may_import and source not in sys.modules:
        return bool(modules.find(source.partition(".")[0], is_editable=True)) or _is_gymnasium_id(need.name)
    if need.category == "env" and _gymnasium_knows(need.name):
        return True
    return bool(module) and hasattr(_imported(module), attribute)


def _gymnasium_knows(name: str) -> bool:
    module, _, env_id = name.rpartition(":")
    if module or env_id.startswith("ALE/"):  # the import registers it
        _imported(module or "ale_py")
    return _is_gymnasium_id(env_id)


def _is_gymnasium_id(env_id: str) -> bool:
    import gymnasium

    return any(env_id in (known, known.rpartition("-v")[0]) for known in gymnasium.registry)


def _imported(module: str) -> object:
    try:
        return importlib.import_module(module)
    except Exception:  # the user's module may raise anything
        return None
