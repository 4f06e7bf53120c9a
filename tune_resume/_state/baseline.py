"""What a process's objects were like when they were built, before any training."""

import collections
import functools
import math
import types
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tune_resume import handles
from tune_resume._common.containment import ignored
from tune_resume._state import identity, tensors
from tune_resume._state.constants import Constants
from tune_resume._state.kinds import CONTAINERS, SCALARS, Kind, Path, Rules, items_of
from tune_resume._state.pickling import ValuePickler
from tune_resume._state.variables import Variables, is_users

LONGEST_SEARCHED = 1000  # a longer container is pickled with all that it holds
VARIABLES = "<variables>"  # in a path, after the function or the class that has them
_PARAMETER_GROUPS = "param_groups"


class Built(NamedTuple):
    """An attribute's first value. The value itself may have changed since."""

    value: Any
    digest: int | None  # None if it does not pickle
    size: int


class Baseline:
    """The nodes, tensors and fixtures under some named roots, each with a path that a new process shares.

    It tells what training has changed from what a constructor made, and that is how a change of the user's
    can win over the checkpoint.

    Args:
        fixtures: What is not looked into, because it is carried in another way.
    """

    def __init__(self, rules: Rules, fixtures: Mapping[Path, object] | None = None) -> None:
        self.rules = rules
        self.identity = identity.of_this_process()
        self.objects: dict[Path, Any] = dict(fixtures or {})
        self.paths: dict[int, Path] = {id(value): path for path, value in self.objects.items()}
        self.nodes: dict[Path, dict[str, Built]] = {}
        self.tensors: dict[Path, int | None] = {}  # with their digests
        self.constants = Constants()

    def adopt(self, roots: Mapping[str, object]) -> list[str]:
        """Make these the roots, and take in those that are new or replaced. Returns their names.

        What several roots share gets its path from the first of them.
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
                attributes = self.rules.attributes_of(value)
                self.nodes[path] = {name: describe(item, pickler) for name, item in attributes.items()}
            elif kind is Kind.TENSOR:
                packed = tensors.is_dense(value) and tensors.pack(value)
                self.tensors[path] = describe(packed, pickler).digest if packed else None
        return new

    def pickler(self, limit: float = math.inf, has_paths: bool = True) -> ValuePickler:
        """Return a pickler for this moment."""
        self.constants.update(self.paths)
        if not has_paths:
            return ValuePickler(self.rules, self.constants, {}, (), limit)
        built = (self.objects[path] for path in self.tensors)
        return ValuePickler(self.rules, self.constants, self.paths, built, limit)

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
        successors = {id(former[name]): roots[name] for name in gone & roots.keys()}
        for attributes in self.nodes.values() if successors else ():
            for name, built in attributes.items():
                attributes[name] = built._replace(value=successors.get(id(built.value), built.value))

    def _discover(self, roots: list[str]) -> dict[Path, Kind]:
        """Register what the roots lead to and is new, by its shortest path.

        Attributes and containers come first. What only code or an object with a protocol leads to comes after
        all of those, so that an object has the same path whether or not some function also holds it.
        """
        found: dict[Path, Kind] = {}
        searched: set[int] = set()
        later: list[tuple[Path, object]] = []
        for name in roots:
            self._walk([((name,), self.objects[name,])], found, searched, later)
        self._walk(later, found, searched, None)
        return found

    def _walk(
        self,
        starts: list[tuple[Path, object]],
        found: dict[Path, Kind],
        searched: set[int],
        later: list[tuple[Path, object]] | None,
    ) -> None:
        waiting = collections.deque(starts)
        while waiting:
            path, value = waiting.popleft()
            is_known = id(value) in self.paths or id(value) in searched or id(value) in handles.lazy_values()
            if type(value) in SCALARS or (is_known and len(path) > 1):
                continue
            while len(path) > 1 and path in self.objects:  # as for the keys 1 and "1"
                path = (*path[:-1], f"{path[-1]}'")
            with ignored():  # a proxy may raise at any look, and a save names it
                kind = self._kind_at(path, value)
                if kind is Kind.PICKLED and self.rules.has_protocol(value):
                    if later is not None:
                        later.append((path, value))
                        continue
                    kind = Kind.NODE
                if kind is Kind.PICKLED:
                    if isinstance(value, CONTAINERS) and len(value) <= LONGEST_SEARCHED:
                        searched.add(id(value))
                        waiting += (((*path, label), item) for label, item in items_of(value))
                    continue
                parts = self._parts_of(value) if kind is Kind.NODE else []
                out_of_sight = [((*path, label), item) for label, item in _held_out_of_sight(value)]
                self._register(path, value)
                found[path] = kind
                waiting += (((*path, label), item) for label, item in parts)
                (waiting if later is None else later).extend(out_of_sight)

    def _parts_of(self, node: object) -> list[tuple[str, object]]:
        parts = list(self.rules.attributes_of(node).items())
        classes = [cls for cls in type(node).__mro__ if is_users(cls)]
        names = [cls.__name__ for cls in classes]
        for at, cls in enumerate(classes):
            # Ray gives an actor a subclass of the same name. The user's class keeps its path beside it.
            marks = "'" * names[at + 1 :].count(cls.__name__)
            parts.append((f"<{cls.__name__}>{marks}", cls))
        return parts

    def _kind_at(self, path: Path, value: object) -> Kind:
        if isinstance(value, type):  # a user's class may count on itself, and any other is pickled by name
            return Kind.NODE if is_users(value) else Kind.PICKLED
        is_group = path[-2:-1] == (_PARAMETER_GROUPS,) and type(value) is dict
        return Kind.NODE if is_group or len(path) == 1 else self.rules.kind_of(type(value))


def _held_out_of_sight(value: object) -> Iterator[tuple[str, object]]:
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
        if type(value) in SCALARS and not isinstance(value, str | bytes):
            return Built(value, zlib.crc32(repr(value).encode()), 0)
        pickled = pickler.dump(value)
    except Exception:  # a save will name it
        return Built(value, None, 0)
    return Built(value, pickled.digest, pickled.size)
