"""What a process's objects were like when they were built, before any training."""

import collections
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from tune_resume import handles
from tune_resume._rllib.state import internals, pickling, tensors
from tune_resume._rllib.state.kinds import (
    CONTAINERS,
    SCALARS,
    Kind,
    attributes_of,
    is_users,
    items_of,
    kind_of,
)
from tune_resume._rllib.state.pickling import Path

LONGEST_SEARCHED = 1000  # a longer container is data, in which we do not look for nodes


class Built(NamedTuple):
    """An attribute's first value. The value itself may have changed since."""

    value: Any
    digest: int | None  # None if it does not pickle
    size: int


class Baseline:
    """The nodes, tensors and fixtures under some named roots, each with a path that a new process shares.

    It tells what training has changed from what a constructor made, and that is how a change of the user's
    can win over the checkpoint.
    """

    def __init__(self, fixtures: Mapping[Path, object] | None = None) -> None:
        """`fixtures` are not looked into, because they are carried in another way."""
        self.objects: dict[Path, Any] = dict(fixtures or {})
        self.paths: dict[int, Path] = {id(value): path for path, value in self.objects.items()}
        self.nodes: dict[Path, dict[str, Built]] = {}
        self.tensors: dict[Path, int | None] = {}  # with their digests

    def adopt(self, roots: Mapping[str, object]) -> list[str]:
        """Make these the roots, and take in those that are new or replaced. Returns their names.

        What several roots share gets its path from the first of them.
        """
        former = {path[0]: root for path, root in self.objects.items() if len(path) == 1}
        gone = {name for name, root in former.items() if roots.get(name) is not root}
        for path in [path for path in self.objects if path[0] in gone]:
            del self.paths[id(self.objects.pop(path))]
            self.nodes.pop(path, None)
            self.tensors.pop(path, None)
        successors = {id(former[name]): roots[name] for name in gone & roots.keys()}
        for attributes in self.nodes.values() if successors else ():
            for name, built in attributes.items():
                attributes[name] = Built(successors.get(id(built.value), built.value), *built[1:])
        new, known_tensors = [], set(self.tensors)
        for name, root in roots.items():
            if id(root) not in self.paths:
                self.objects[name,], self.paths[id(root)] = root, (name,)
                new.append(name)
        for path in [path for name in new for path in self._discover((name,))]:
            attributes = attributes_of(self.objects[path])
            self.nodes[path] = {name: self.describe(value) for name, value in attributes.items()}
        for path in self.tensors.keys() - known_tensors:
            tensor = self.objects[path]
            self.tensors[path] = (
                self.describe(tensors.pack(tensor)).digest if tensors.is_dense(tensor) else None
            )
        return new

    def describe(self, value: object) -> Built:
        """Return a value with the digest and the size that it has now."""
        if type(value) in SCALARS and not isinstance(value, str | bytes):
            return Built(value, scalar_digest(value), 0)
        try:
            pickled = pickling.dump(value, self.paths, keep=0, look=pickling.UNCHECKED)
        except Exception:  # a save will name it
            return Built(value, None, 0)
        return Built(value, pickled.digest, pickled.size)

    def _discover(self, root: Path) -> list[Path]:
        """Register what can be reached from a root and is new, by its shortest path. Returns the nodes."""
        waiting = collections.deque([(root, self.objects[root])])
        nodes, searched = [], set()
        while waiting:
            path, value = waiting.popleft()
            is_known = id(value) in self.paths or id(value) in searched or id(value) in handles.lazy_values()
            if type(value) in SCALARS or (is_known and path != root):
                continue
            if (kind := _kind_at(path, value)) is Kind.PICKLED:
                if isinstance(value, CONTAINERS) and len(value) <= LONGEST_SEARCHED:
                    searched.add(id(value))
                    waiting += (((*path, label), item) for label, item in items_of(value))
                continue
            self.objects[path], self.paths[id(value)] = value, path
            if kind is Kind.TENSOR:
                self.tensors[path] = None
            elif kind is Kind.NODE:
                nodes.append(path)
                waiting += (((*path, name), item) for name, item in attributes_of(value).items())
                waiting += (((*path, f"<{c.__name__}>"), c) for c in type(value).__mro__ if is_users(c))
        return nodes


def _kind_at(path: Path, value: object) -> Kind:
    if isinstance(value, type):  # a user's class may count on itself, and any other is pickled by name
        return Kind.NODE if is_users(value) else Kind.PICKLED
    is_group = path[-2:-1] == (internals.PARAMETER_GROUPS,) and type(value) is dict
    return Kind.NODE if is_group or len(path) == 1 else kind_of(type(value))


def scalar_digest(value: object) -> int:
    return zlib.crc32(repr(value).encode())
