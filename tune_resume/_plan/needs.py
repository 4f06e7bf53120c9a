"""This module lists the registered names, such as envs and models, that an RLlib config refers to."""

import inspect
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tune_resume._common.wording import spelled
from tune_resume.errors import did_you_mean

_KEYS = {
    "custom_model": "model",
    "custom_preprocessor": "preprocessor",
    "custom_action_dist": "action distribution",
}
_HOW_TO_REGISTER = {
    "trainable": "tune.register_trainable",
    "env": "tune.register_env",
    "model": "ModelCatalog.register_custom_model",
    "preprocessor": "ModelCatalog.register_custom_preprocessor",
    "action distribution": "ModelCatalog.register_custom_action_dist",
    "input": "ray.tune.registry.register_input",
}


class Need(NamedTuple):
    """Names one registration that a config depends on, such as the env "maze"."""

    category: str
    name: str

    def __str__(self) -> str:
        return f"{self.category}/{self.name}"

    def explain(self, who: str, absent: str, known: list[str], when: str) -> str:
        return (
            f"{who} needs the {self.category} {self.name!r}, which is {absent}."
            f"{did_you_mean(self.name, known)}\n"
            f"Call {_HOW_TO_REGISTER[self.category]}({self.name!r}, ...) {when}."
        )


def when_to_register(python: str = "before the resume") -> str:
    return spelled(python, "in a module that you give to resume as --import")


def needs_of(config: Mapping[str, object]) -> list[Need]:
    return list(dict.fromkeys(_needs(config)))


def _needs(config: object) -> Iterator[Need]:
    if isinstance(config, list | tuple):  # a policy, as (class, spaces, config)
        config = config[-1] if config else None
    elif not isinstance(config, Mapping):
        attributes = getattr(config, "__dict__", {})  # of a PolicySpec or an AlgorithmConfig
        config = attributes.get("config") or attributes
    if not isinstance(config, Mapping) or not config:
        return
    yield from (Need("env", name) for name in _names(config.get("env")))
    source = config.get("input", config.get("input_"))
    if isinstance(source, str) and source.isidentifier() and source not in ("sampler", "dataset"):
        yield Need("input", source)
    if isinstance(model := config.get("model"), Mapping):
        yield from (Need(kind, name) for key, kind in _KEYS.items() for name in _names(model.get(key)))
    policies = by_id.values() if isinstance(by_id := config.get("policies"), Mapping) else ()
    for inner in (config.get("evaluation_config"), config.get("multiagent"), *policies):
        yield from _needs(inner)


def _names(value: object) -> list[str]:
    """Return the name in a config's value, or all the choices if it is a search over names."""
    categories = inspect.getattr_static(value, "categories", None)  # of `tune.choice`
    choices = value.get("grid_search") if isinstance(value, Mapping) else categories
    return [name for name in (choices if isinstance(choices, list) else [value]) if isinstance(name, str)]
