"""This module describes search spaces and stopping rules as text, to compare them without unpickling."""

import inspect
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from ray.tune.search.sample import Categorical, Domain, Function

from tune_resume._common.nested import flattened, is_grid
from tune_resume._secrets.references import agrees

_LONGEST = 100_000  # a whole data set can sit in a list


def describe_space(param_space: Mapping[str, object]) -> dict[str, str]:
    """Return a description of each value, under its path."""
    return {path: _shortened(describe(value)) for path, value in flattened(param_space).items()}


def searched_paths(param_space: Mapping[str, object]) -> list[str]:
    """Return the paths whose values the search chooses."""
    values = flattened(param_space)
    return [path for path, value in values.items() if is_grid(value) or isinstance(value, Domain)]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:200]}... (CRC {zlib.crc32(text.encode()):08x})"


@dataclass(frozen=True)
class Change:
    """A setting with the descriptions of its old and its new value."""

    name: str
    old: str
    new: str

    def __str__(self) -> str:
        return f"{self.name}: {self.old} -> {self.new}"


def differences(old: Mapping[str, str], new: Mapping[str, str], absent: str = "(absent)") -> list[Change]:
    """Compare two described spaces. `absent` describes the value of a path that one of them lacks."""
    changes = (Change(path, old.get(path, absent), new.get(path, absent)) for path in {**old, **new})
    return [change for change in changes if not agrees(change.old, change.new)]


def describe(value: Any) -> str:
    """Return a text for a value that is the same in every process."""
    if is_grid(value):
        return f"grid_search({describe(list(value['grid_search']))})"
    if isinstance(value, Categorical):
        return f"choice({describe(value.categories)})"
    if isinstance(value, Function):
        return "sample_from(...)"
    if isinstance(value, Domain):
        sampler = value.get_sampler()
        details = [getattr(value, "lower", None), getattr(value, "upper", None), getattr(sampler, "q", None)]
        kind = str(getattr(sampler, "sampler", sampler))
        arguments = ", ".join(repr(detail) for detail in details if detail is not None)
        return f"{type(value).__name__}.{kind}({arguments})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {describe(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(describe, value))}]"
    if value is None or isinstance(value, str | int | float):
        return re.sub(r"(?<=://)[^/\s]*@", "", repr(value))  # without a URI's credentials

    # Asking an unknown object for its name can raise, or add the name to it.
    is_named = issubclass(type(value), type | FunctionType | BuiltinFunctionType | MethodType | ModuleType)
    name = value.__name__ if is_named else inspect.getattr_static(value, "__name__", None)
    return name if isinstance(name, str) and name else f"<{type(value).__name__}>"
