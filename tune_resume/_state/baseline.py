"""The baseline records a process's objects as their constructors left them, before any training."""

import collections
import functools
import logging
import math
import types
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from tune_resume import handles
from tune_resume._common.containment import ignored
from tune_resume._state import identity, tensors
from tune_resume._state.constants import Constants
from tune_resume._state.kinds import CONTAINERS, NUMBERS, SCALARS, Kind, Path, Rules, items_of
from tune_resume._state.pickling import ValuePickler
from tune_resume._state.variables import Variables, is_users

logger = logging.getLogger(__name__)

LONGEST_SEARCHED = 1000  # a longer container is pickled with all that it holds
VARIABLES = "<variables>"  # in a path, after the function or the class that has them

_Entry = tuple[Path, object]


class Built(NamedTuple):
    """An attribute's first value. The value itself may have changed since."""

    value: Any
    digest: int | None  # None if it does not pickle
    size: int


class Baseline:
    """The nodes, tensors and fixtures under some named roots, each with a path that a new process shares.

    The digests of the first values tell what training has changed from what a constructor has made. That is
    how a change of the user's can win over the checkpoint.

    Args:
        fixtures: Objects that are not searched, because the caller carries them in another way.
    """

    def __init__(self, rules: Rules, fixtures: Mapping[Path, object] | None = None) -> None:
        self.rules = rules
        self.identity = identity.of_this_process()
        self.objects: dict[Path, Any] = dict(fixtures or {})
        self.paths = {id(value): path for path, value in self.objects.items()}
        self.nodes: dict[Path, dict[str, Built]] = {}
        self.tensors: dict[Path, int | None] = {}  # with their digests
        self.constants = Constants()

    def adopt(self, roots: Mapping[str, object]) -> list[str]:
        """Replace the roots, record those that are new or replaced, and return the names of those.

        An object that several roots share gets its path from the first of them.
        """
        self._forget_other_roots(roots)
        new = []
        for name, root in roots.items():
            if id(root) not in self.paths:
                self._register((name,), root)
                new.append(name)

        found = self._discover(new)
        pickler = self.pickler()
        for path, kind in found.items():
            value = self.objects[path]
            if kind is Kind.NODE:
                self.nodes[path] = self.describe_node(path, pickler)
            elif kind is Kind.TENSOR:
                is_dense = tensors.is_dense(value)
                self.tensors[path] = describe(tensors.pack(value), pickler).digest if is_dense else None
        return new

    def attributes_at(self, path: Path) -> dict[str, Any]:
        """Return the attributes that a node has now."""
        return self.rules.attributes_of(self.objects[path])

    def describe_node(self, path: Path, pickler: ValuePickler) -> dict[str, Built]:
        """Return the attributes that a node has now, with their digests."""
        return {name: describe(value, pickler) for name, value in self.attributes_at(path).items()}

    def pickler(self, limit: float = math.inf, has_paths: bool = True) -> ValuePickler:
        """Return a pickler to use until the objects next change. Without paths it copies built objects."""
        self.constants.update(self.paths)
        if not has_paths:
            return ValuePickler(self.rules, self.constants, {}, (), limit)
        return ValuePickler(
            self.rules, self.constants, self.paths, map(self.objects.get, self.tensors), limit
        )

    def _register(self, path: Path, value: object) -> None:
        self.objects[path] = value
        self.paths[id(value)] = path
        if type(value) is handles.Lazy:
            self.constants.built_handles.setdefault(value.key, value)

    def _forget_other_roots(self, roots: Mapping[str, object]) -> None:
        former = {path[0]: root for path, root in self.objects.items() if len(path) == 1}
        gone = {name for name, root in former.items() if roots.get(name) is not root}
        for path in [path for path in self.objects if path[0] in gone]:
            del self.paths[id(self.objects.pop(path))]
            self.nodes.pop(path, None)
            self.tensors.pop(path, None)

        # An attribute whose first value was a replaced root gets the new root as its first value.
        successors = {id(former[name]): roots[name] for name in gone & roots.keys()}
        if not successors:
            return
        for attributes in self.nodes.values():
            for name, built in attributes.items():
                attributes[name] = built._replace(value=successors.get(id(built.value), built.value))

    def _discover(self, roots: list[str]) -> dict[Path, Kind]:
        """Register the new objects that the roots lead to, each by its shortest path, and return their kinds.

        Attributes and containers come first. Objects with a protocol, and what only code leads to, come
        later. So an object has the same path whether or not some function also holds it.
        """
        found: dict[Path, Kind] = {}
        searched: set[int] = set()
        later: list[_Entry] = []
        for name in roots:
            self._walk([((name,), self.objects[name,])], found, searched, later)
        self._walk(later, found, searched, None)
        return found

    def _walk(
        self, starts: list[_Entry], found: dict[Path, Kind], searched: set[int], later: list[_Entry] | None
    ) -> None:
        """Search breadth first. `later` collects what has to wait for the last walk, in which it is None."""
        waiting = collections.deque(starts)
        while waiting:
            path, value = waiting.popleft()
            is_known = id(value) in self.paths or id(value) in searched or id(value) in handles.lazy_values()
            if type(value) in SCALARS or (is_known and len(path) > 1):
                continue
            while len(path) > 1 and path in self.objects:  # as for the keys 1 and "1"
                path = (*path[:-1], f"{path[-1]}'")

            with ignored():  # a proxy may raise at any access, and a save then names it
                kind = self._kind_at(path, value)
                if kind is Kind.PICKLED and self.rules.has_protocol(value):
                    if later is not None:
                        later.append((path, value))
                        continue
                    kind = Kind.NODE
                if kind is Kind.PICKLED:
                    if isinstance(value, CONTAINERS) and len(value) <= LONGEST_SEARCHED:
                        searched.add(id(value))
                        waiting += _under(path, items_of(value))
                    continue

                parts = self._parts_of(value) if kind is Kind.NODE else []
                indirect = list(_under(path, _indirect_parts_of(value)))
                self._register(path, value)
                found[path] = kind
                waiting += _under(path, parts)
                if later is None:
                    waiting += indirect
                else:
                    later += indirect

    def _parts_of(self, node: object) -> list[tuple[str, object]]:
        """Return a node's attributes, and the user's classes among its bases."""
        parts = list(self.rules.attributes_of(node).items())
        classes = [cls for cls in type(node).__mro__ if is_users(cls)]
        names = [cls.__name__ for cls in classes]
        for index, cls in enumerate(classes):
            # Ray gives an actor a subclass of the same name. The user's class keeps its path beside it.
            marks = "'" * names[index + 1 :].count(cls.__name__)
            parts.append((f"<{cls.__name__}>{marks}", cls))
        return parts

    def _kind_at(self, path: Path, value: object) -> Kind:
        if isinstance(value, type):  # a user's class may have variables, and any other is pickled by name
            return Kind.NODE if is_users(value) else Kind.PICKLED
        is_group = path[-2:-1] == ("param_groups",) and type(value) is dict  # of an optimizer
        return Kind.NODE if is_group or len(path) == 1 else self.rules.kind_of(type(value))


def _under(path: Path, parts: Iterable[tuple[str, object]]) -> Iterator[_Entry]:
    return (((*path, label), part) for label, part in parts)


def _indirect_parts_of(value: object) -> Iterator[tuple[str, object]]:
    """Yield what code or a tensor holds other than in its attributes."""
    if isinstance(value, type | types.FunctionType) and is_users(value):
        yield VARIABLES, Variables(value)
    elif isinstance(value, types.MethodType):
        yield "__self__", value.__self__
        yield "__func__", value.__func__
    elif isinstance(value, functools.partial):
        yield "func", value.func
        yield "args", value.args
        yield "keywords", value.keywords
    elif tensors.is_tensor(value):
        yield "base", tensors.base_of(value)


def describe(value: object, pickler: ValuePickler) -> Built:
    """Return a value with the digest and the size that it has now."""
    try:
        if type(value) in NUMBERS:
            return Built(value, zlib.crc32(repr(value).encode()), 0)
        pickled = pickler.dump(value)
    except Exception:  # a save will name the value
        logger.debug("A %s has no digest.", type(value), exc_info=True)
        return Built(value, None, 0)
    return Built(value, pickled.digest, pickled.size)
