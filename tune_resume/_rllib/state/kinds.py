"""How each kind of value is carried.

A *node* is an object that a resume builds anew and then fills, attribute by attribute. A *fixture* is one
that it builds anew and leaves alone, such as a lock or a function. Every other value is pickled.
"""

import collections
import enum
import functools
import io
import itertools
import re
import socket
import sys
import sysconfig
import threading
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy

from tune_resume._common.generators import is_generator
from tune_resume._rllib.state import internals
from tune_resume._secrets.recognition import is_secret_name

SCALARS = frozenset({int, float, bool, complex, str, bytes, type(None)})
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)

_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)
# Packages and modules, by what their objects are to us.
_STATELESS = (
    "_thread",
    "threading",
    "logging",
    "concurrent",
    "weakref",
    "tensorflow",
    "keras",
    "torch.distributed",
)
_OUT_OF_REACH = (
    "mujoco",
    "Box2D",
    "ale_py",
    "pygame",
    "pybullet",
    "multiprocessing",
    "subprocess",
    "queue",
    "_queue",
)
_TRANSPARENT = ("gymnasium", "pettingzoo", "shimmy", "torch.nn", "torch.optim", "torch.amp")
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_OF_THIS_PROCESS = re.compile(r"(^|_)(pid|port|fd|host|hostname|ip|address|uuid)$")
_WORD = re.compile(r"\w{0,24}")


class Kind(enum.Enum):
    """What becomes of a value that was there when its owner was built."""

    PICKLED = enum.auto()
    NODE = enum.auto()
    TENSOR = enum.auto()
    FIXTURE = enum.auto()
    HANDLE = enum.auto()  # a fixture that may have a state, which we cannot reach


@internals.per_class
def kind_of(cls: type) -> Kind:
    """Return the kind of a class's instances."""
    modules = [f"{base.__module__}." for base in cls.__mro__]

    def is_from(*packages: str) -> bool:
        return any(module.startswith(f"{package}.") for module in modules for package in packages)

    if "torch" in sys.modules and issubclass(cls, sys.modules["torch"].Tensor):
        return Kind.TENSOR
    if is_from("gymnasium.core"):  # an env, also of a simulator's own package
        return Kind.NODE
    if issubclass(cls, threading.Thread):
        return Kind.HANDLE
    if issubclass(cls, (*_CODE, functools.partial, numpy.memmap)) or is_from(*_STATELESS):
        return Kind.FIXTURE
    if internals.is_machinery(cls) or f"{cls.__module__}.{cls.__name__}" == "torch.device":
        return Kind.FIXTURE
    if issubclass(cls, io.IOBase | socket.socket | types.GeneratorType) or is_from(*_OUT_OF_REACH):
        return Kind.PICKLED if issubclass(cls, io.BytesIO | io.StringIO) else Kind.HANDLE
    if internals.is_reference(cls):
        return Kind.HANDLE
    has_only_a_dict = cls.__new__ is object.__new__ and not _slots_of(cls)
    if has_only_a_dict and cls.__dictoffset__:
        own = {name for base in cls.__mro__[:-1] for name in vars(base)}
        pickles_itself = own & {"__getstate__", "__reduce__", "__reduce_ex__"}
        if is_from(internals.RLLIB, *_TRANSPARENT) or (is_users(cls) and not pickles_itself):
            return Kind.NODE
    return Kind.PICKLED


@internals.per_class
def is_users(cls: type) -> bool:
    """Tell whether a class comes from the user's project, and not from an installed package."""
    if cls.__module__ == "__main__" or "<locals>" in cls.__qualname__:
        return not cls.__module__.startswith("ray.")
    file = getattr(sys.modules.get(cls.__module__), "__file__", None)
    return (
        bool(file) and not str(file).startswith(_LIBRARIES) and not cls.__module__.startswith("tune_resume.")
    )


def attributes_of(node: Any) -> dict[str, Any]:
    """Return those of a node's attributes that are carried. An optimizer's groups count as nodes."""
    if isinstance(node, dict):
        return node
    if isinstance(node, type):
        pairs = ((name, value) for name, value in vars(node).items() if not name.startswith(("__", "_abc_")))
        return {name: value for name, value in pairs if not hasattr(type(value), "__get__")}
    left_out = internals.machinery_of(type(node))
    return {name: value for name, value in all_attributes(node).items() if name not in left_out}


def all_attributes(value: object) -> dict[str, Any]:
    """Return `vars` of an object, and its slots."""
    slots = {name: getattr(value, name) for name in _slots_of(type(value)) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def assign(node: Any, name: str, value: object) -> None:
    """Set one of `attributes_of`, past properties and frozen configs."""
    if isinstance(node, type):
        setattr(node, name, value)
    elif name in _slots_of(type(node)):
        object.__setattr__(node, name, value)
    else:
        (node if isinstance(node, dict) else vars(node))[name] = value


@internals.per_class
def _slots_of(cls: type) -> list[str]:
    members = (pair for base in cls.__mro__ if "__slots__" in vars(base) for pair in vars(base).items())
    return [name for name, member in members if isinstance(member, types.MemberDescriptorType)]


def items_of(container: Any) -> Iterator[tuple[str, object]]:
    """Yield a container's values, each with a label that is the same in every process."""
    if isinstance(container, dict):
        for position, (key, item) in enumerate(dict.items(container)):
            yield (str(key) if type(key) in SCALARS else str(position)), item
    elif not isinstance(container, set | frozenset):
        yield from ((str(position), item) for position, item in enumerate(container))


def may_be_drawn(name: str, value: object) -> bool:
    """Tell whether a constructor may have drawn this value at random, so that it has to be carried.

    Other values that never change, such as paths, ports, keys and clients, belong to the new process.
    """
    if _OF_THIS_PROCESS.search(name):
        return False
    if isinstance(value, str):
        return bool(_WORD.fullmatch(value)) and not is_secret_name(name)
    if isinstance(value, Mapping):
        return all(may_be_drawn(str(key), item) for key, item in itertools.islice(value.items(), 100))
    if isinstance(value, CONTAINERS):
        return all(may_be_drawn(name, item) for item in itertools.islice(value, 100))
    is_data = type(value) in SCALARS or isinstance(value, numpy.ndarray | numpy.generic | enum.Enum)
    return is_data or is_generator(value) or kind_of(type(value)) is not Kind.PICKLED or is_users(type(value))
