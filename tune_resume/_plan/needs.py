"""Lists the registered names, such as envs and models, that an RLlib config refers to."""

import inspect
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tune_resume._common.wording import spelled
from tune_resume.errors import did_you_mean

_MODEL_KEYS = {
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
        """Return the message for a missing registration, with the near matches among the `known` names."""
        return (
            f"{who} needs the {self.category} {self.name!r}, which is {absent}."
            f"{did_you_mean(self.name, known)}\n"
            f"Call {_HOW_TO_REGISTER[self.category]}({self.name!r}, ...) {when}."
        )


def when_to_register(python: str = "before the resume") -> str:
    """Return the words for when to register a name, for a caller in Python or of the command."""
    return spelled(python, "in a module that you give to resume as --import")


def needs_of(config: Mapping[str, object]) -> list[Need]:
    """Return the registrations that a config needs, also those of its policies and of its evaluation."""
    return list(dict.fromkeys(_needs(config)))


def _needs(config: object) -> Iterator[Need]:
    if isinstance(config, list | tuple):  # a policy, as (class, spaces, config)
        config = config[-1] if config else None
    elif not isinstance(config, Mapping):
        attributes = getattr(config, "__dict__", {})  # of a PolicySpec or an AlgorithmConfig
        config = attributes.get("config") or attributes
    if not isinstance(config, Mapping) or not config:
        return

    yield from _named("env", config.get("env"))
    source = config.get("input", config.get("input_"))
    if isinstance(source, str) and source.isidentifier() and source not in ("sampler", "dataset"):
        yield Need("input", source)
    if isinstance(model := config.get("model"), Mapping):
        for key, category in _MODEL_KEYS.items():
            yield from _named(category, model.get(key))

    yield from _needs(config.get("evaluation_config"))
    yield from _needs(config.get("multiagent"))
    if isinstance(policies := config.get("policies"), Mapping):
        for policy in policies.values():
            yield from _needs(policy)


def _named(category: str, value: object) -> list[Need]:
    """Return the need that a config's value names, or one for each choice if it is a search over names."""
    choices = inspect.getattr_static(value, "categories", None)  # of `tune.choice`
    if isinstance(value, Mapping):
        choices = value.get("grid_search")
    if not isinstance(choices, list):
        choices = [value]
    return [Need(category, name) for name in choices if isinstance(name, str)]
