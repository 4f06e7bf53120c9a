"""The kinds of values, and the rules that say how each kind is carried.

A *node* is an object that a resume builds anew and then fills, attribute by attribute. A *fixture* is one
that it builds anew and leaves alone, such as a lock or a function. Every other value is pickled.
"""

import collections
import enum
import functools
import inspect
import io
import os
import socket
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy

from tune_resume import handles
from tune_resume._common.generators import is_generator
from tune_resume._state.variables import Variables, is_users

T = TypeVar("T")
Path = tuple[str, ...]
"""The name of a root, and the attributes and keys that led from it to an object when it was built."""

NUMBERS = frozenset({int, float, bool, complex, type(None)})
SCALARS = NUMBERS | {str, bytes}
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.MethodType, types.ModuleType)

_FIXTURES = (*CODE, functools.partial, numpy.memmap, type(os.environ), handles.Lazy, handles.Artifact)
_HANDLES = (threading.Thread, threading.local, weakref.WeakKeyDictionary, weakref.WeakValueDictionary)
_STREAMS = (io.IOBase, socket.socket, types.GeneratorType)
_IN_THE_CLUSTER = {"ActorHandle", "ObjectRef", "Dataset", "DataIterator"}
# Packages and modules whose objects are fixtures, handles and nodes, in this order.
_STATELESS = "_thread threading logging concurrent weakref tensorflow keras torch.distributed"
_OUT_OF_REACH = "mujoco Box2D ale_py pygame pybullet multiprocessing subprocess queue _queue"
_TRANSPARENT = "gymnasium pettingzoo shimmy torch.nn torch.optim torch.amp"


class Kind(enum.Enum):
    """How a value that was there when its owner was built is carried."""

    PICKLED = enum.auto()
    NODE = enum.auto()
    TENSOR = enum.auto()
    FIXTURE = enum.auto()
    HANDLE = enum.auto()  # a fixture that may have a state, which we cannot reach


class Protocol(NamedTuple):
    """The names of the methods with which an object gives its state and takes it back."""

    get: str
    set: str


_PROTOCOLS = (Protocol("state_dict", "load_state_dict"), Protocol("get_state", "set_state"))


def per_class(function: Callable[[type], T]) -> Callable[[type], T]:
    """Cache what a function says of each class. Mypy refuses a class as a key of `functools.cache`."""
    return functools.cache(function)


class Rules:
    """What the engine needs to know about classes. A subclass adds what it knows of its framework's."""

    def __init__(self) -> None:
        self.kind_of = per_class(self.find_kind)
        self.protocol_of = per_class(self.find_protocol)

    def find_kind(self, cls: type) -> Kind:
        """Return the kind of a class's instances."""
        if "torch" in sys.modules and issubclass(cls, sys.modules["torch"].Tensor):
            return Kind.TENSOR
        # These come first, as an env may be from a simulator's package, and an `Event` is from `threading`.
        if is_from(cls, "gymnasium.core") or cls is Variables or cls is threading.Event:
            return Kind.NODE
        if issubclass(cls, _HANDLES) or is_in_cluster(cls):
            return Kind.HANDLE
        is_device = f"{cls.__module__}.{cls.__name__}" == "torch.device"
        if issubclass(cls, _FIXTURES) or is_from(cls, _STATELESS) or is_device:
            return Kind.FIXTURE
        if issubclass(cls, io.BytesIO | io.StringIO):
            return Kind.PICKLED
        if issubclass(cls, _STREAMS) or is_from(cls, _OUT_OF_REACH):
            return Kind.HANDLE
        has_only_a_dict = cls.__new__ is object.__new__ and cls.__dictoffset__ and not _slots_of(cls)
        return Kind.NODE if has_only_a_dict and self.is_transparent(cls) else Kind.PICKLED

    def is_transparent(self, cls: type) -> bool:
        """Tell whether the attributes of a class's instances are all that there is to them."""
        own = {name for base in cls.__mro__[:-1] for name in vars(base)}
        pickles_itself = own & {"__getstate__", "__reduce__", "__reduce_ex__"}
        return is_from(cls, _TRANSPARENT) or (is_users(cls) and not pickles_itself)

    def find_protocol(self, cls: type) -> Protocol | None:
        """Return the methods through which a class's instances are carried, if it has any.

        The attributes of torch's modules and optimizers hold all that torch's own methods give, and more.
        """
        if issubclass(cls, CODE) or is_from(cls, "torch.optim torch.amp"):
            return None
        for protocol in _PROTOCOLS:
            getter, setter = (inspect.getattr_static(cls, name, None) for name in protocol)
            is_torchs = str(getattr(getter, "__module__", "")).startswith("torch.nn.")
            # MuJoCo's `set_state(qpos, qvel)` is something else.
            if not is_torchs and _takes(getter, 1) and _takes(setter, 2):
                return protocol
        return None

    def left_out(self, cls: type) -> frozenset[str]:
        """Return the attributes of a class's instances that are machinery, and so are not carried."""
        return frozenset()

    def is_setting(self, node: object, name: str) -> bool:
        """Tell whether the caller gives this attribute again, so that only a change of it needs storing."""
        return False

    def needs_gradient(self, tensor: Any) -> bool:
        """Tell whether a later step may still use a tensor's gradient."""
        return True

    def neighbourhoods(self, path: Path, device: str) -> Iterator[Path]:
        """Yield the paths, nearest first, whose built tensors decide the device of a tensor at `path`."""
        return (path[:end] for end in range(len(path), 0, -1))

    def has_protocol(self, value: object) -> bool:
        """Tell whether a value is carried through its own methods. A random generator is pickled."""
        return self.protocol_of(type(value)) is not None and not is_generator(value)

    def attributes_of(self, node: Any) -> dict[str, Any]:
        """Return the attributes of a node that are carried. A dict that is a node has its items."""
        if isinstance(node, dict | Variables):
            return node.copy()
        if isinstance(node, type):
            return class_attributes(node)
        left_out = self.left_out(type(node))
        return {name: value for name, value in all_attributes(node).items() if name not in left_out}


def is_from(cls: type, packages: str) -> bool:
    """Tell whether a class, or a base of it, is from one of these packages, which spaces separate."""
    prefixes = tuple(f"{package}." for package in packages.split())
    return any(f"{base.__module__}.".startswith(prefixes) for base in cls.__mro__)


def is_in_cluster(cls: type) -> bool:
    """Tell whether a class's instances point into the cluster, or into a stream of Ray Data."""
    is_rays = str(cls.__module__).partition(".")[0] == "ray"
    return is_rays and not _IN_THE_CLUSTER.isdisjoint(base.__name__ for base in cls.__mro__)


def class_attributes(cls: type) -> dict[str, Any]:
    """Return a class's own attributes, apart from its methods and Python's."""
    return {
        name: value
        for name, value in vars(cls).items()
        if not name.startswith(("__", "_abc_")) and not hasattr(type(value), "__get__")
    }


def all_attributes(value: object) -> dict[str, Any]:
    """Return `vars` of an object, and its slots."""
    slots = {name: getattr(value, name) for name in _slots_of(type(value)) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def assign(node: Any, name: str, value: object) -> None:
    """Set one of a node's attributes, past properties and frozen configs."""
    if isinstance(node, type):
        if name not in vars(node) or vars(node)[name] is not value:  # an enum refuses even its own members
            setattr(node, name, value)
    elif isinstance(node, dict | Variables):
        node[name] = value
    elif name in _slots_of(type(node)):
        object.__setattr__(node, name, value)
    else:
        vars(node)[name] = value


def remove(node: Any, name: str) -> None:
    """Delete one of a node's attributes."""
    if isinstance(node, type):
        delattr(node, name)
    elif isinstance(node, dict | Variables):
        del node[name]
    else:
        object.__delattr__(node, name)


def holders_of(path: Path) -> Iterator[Path]:
    """Yield a path and those of the instances that hold it, from the inside out. A class ends that chain."""
    for end in range(len(path), 0, -1):
        yield path[:end]
        if path[end - 1].startswith("<"):
            return


def items_of(container: Any) -> Iterator[tuple[str, object]]:
    """Yield a container's values, each with a label that is the same in every process."""
    if isinstance(container, dict):
        for position, (key, item) in enumerate(dict.items(container)):
            yield (str(key) if type(key) in SCALARS else str(position)), item
    elif not isinstance(container, set | frozenset):
        for position, item in enumerate(container):
            yield str(position), item


@per_class
def _slots_of(cls: type) -> list[str]:
    slots = []
    for members in map(vars, cls.__mro__):
        if "__slots__" in members:
            slots += [name for name in members if isinstance(members[name], types.MemberDescriptorType)]
    return slots


def _takes(method: Any, count: int) -> bool:
    """Tell whether a function can be called with so many arguments."""
    try:
        inspect.signature(method).bind(*range(count))
    except (TypeError, ValueError):
        return False
    return True
