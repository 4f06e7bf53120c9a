"""Check that the names in a config, such as its env, resolve in this process."""

import importlib
import sys
from collections.abc import Iterable, Mapping

from tune_resume._code import modules
from tune_resume._common.containment import ignored
from tune_resume._common.wording import option
from tune_resume._plan.needs import Need, needs_of, when_to_register
from tune_resume._ray import registry


def unresolved(trainable: object, configs: Iterable[Mapping[str, object]]) -> list[str]:
    """Return a message for each name that the trainable and its configs need and that is not registered."""
    return list(map(explain, missing(trainable, configs)))


def explain(need: Need) -> str:
    """Return the message for a name that is not registered at a launch."""
    return need.explain("The experiment", "not registered", _known_names(need.category), "first")


def missing_at_resume(
    trainable: object, configs: Mapping[str, Mapping[str, object]], experiment: str
) -> dict[Need, str]:
    """Return a message for each missing name. `configs` are keyed by their owner, such as a trial."""
    problems = {}
    for need in missing(trainable, configs.values()):
        owners = (owner for owner, config in configs.items() if need in needs_of(config))
        absent = f"not recorded in {experiment} and not registered in this process"
        other_way = f", or pass it as {option('trainable')}" if need.category == "trainable" else ""
        when = f"{when_to_register('before safe_restore()')}{other_way}; it is recorded from then on"
        problems[need] = need.explain(
            next(owners, "The experiment"), absent, _known_names(need.category), when
        )
    return problems


def missing(
    trainable: object, configs: Iterable[Mapping[str, object]], may_import: bool = True
) -> list[Need]:
    """Return the names that do not resolve. A launch may not import, as in plain Ray only workers do."""
    registered = registry.read()
    absent = []
    is_rllib = registry.is_rllib(trainable)
    if isinstance(trainable, str) and not is_rllib and ("trainable", trainable) not in registered:
        absent.append(Need("trainable", trainable))
    if is_rllib or absent:  # the keys of other trainables' configs mean whatever their authors like
        for_rllib = (config for config in configs if is_rllib or ("env" in config and "framework" in config))
        needs = dict.fromkeys(need for config in for_rllib for need in needs_of(config))
        absent += [need for need in needs if need not in registered and not _rllib_can_find(need, may_import)]
    return absent


def _known_names(category: str) -> list[str]:
    names = [name for kind, name in registry.read() if kind == category]
    if category == "env":
        import gymnasium

        names += gymnasium.registry
    elif category == "trainable":
        names += registry.rllib_algorithms()
    return names


def _rllib_can_find(need: Need, may_import: bool) -> bool:
    module, _, attribute = need.name.rpartition(".")  # RLlib also takes the path of a class
    registrar, _, env_id = need.name.rpartition(":")  # the module whose import registers the env
    if not registrar and env_id.startswith("ALE/"):
        registrar = "ale_py"

    source = registrar or module
    if source and not may_import and source not in sys.modules:
        return bool(modules.find(modules.top_level(source), is_editable=True)) or _is_gymnasium_id(need.name)
    if need.category == "env":
        if registrar:
            _imported(registrar)
        if _is_gymnasium_id(env_id):
            return True
    return bool(module) and hasattr(_imported(module), attribute)


def _is_gymnasium_id(env_id: str) -> bool:
    import gymnasium

    return any(env_id in (known, known.rpartition("-v")[0]) for known in gymnasium.registry)


def _imported(module: str) -> object:
    with ignored():  # the user's module may raise anything
        return importlib.import_module(module)
    return None
