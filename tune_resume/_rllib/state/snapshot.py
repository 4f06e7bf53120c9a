"""Take a snapshot of all that a baseline's nodes hold. Its classes are stored in checkpoints, by name."""

import hashlib
import math
import os
import types
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy

from tune_resume._rllib.state import internals, pickling, tensors
from tune_resume._rllib.state.baseline import Baseline, Built, scalar_digest
from tune_resume._rllib.state.kinds import attributes_of, may_be_drawn
from tune_resume._rllib.state.pickling import HUGE, LARGE, UNCHECKED, Path

_NUMBERS = frozenset({int, float, bool, complex, type(None)})
_IMMUTABLE = (str, bytes, tuple, frozenset, type, types.FunctionType, types.BuiltinFunctionType, numpy.dtype)
_NEW = Built(object(), None, 0)
_SMALL = 1 << 18


class Leaf(NamedTuple):
    """One attribute. Its content depends on its form.

    | Form | Content |
    |---|---|
    | "number" | The value |
    | "pickle" | Its pickle |
    | "large" | The digest of its pickle |
    | "alias" | The path of another leaf, and a number in that one's pickle or None |
    | "path" | The value, and what has to exist on the machine for it to come back |
    | "held" | The key of a tensor that RLlib's checkpoint has |
    | "built" | Nothing, since the constructor gives it |
    """

    form: str
    content: Any
    built: int | None  # the digest of its first value
    is_unchanged: bool
    is_same_object: bool  # as at first, so that others may hold it too


class Node(NamedTuple):
    """One object's attributes."""

    class_name: str  # "module:name"
    leaves: dict[str, Leaf]
    deleted: list[str]


class TensorLeaf(NamedTuple):
    """One tensor of the baseline."""

    leaf: Leaf
    learns: bool
    device: str = ""  # older checkpoints do not say


@dataclass
class Snapshot:
    """The state under some roots."""

    nodes: dict[Path, Node] = field(default_factory=dict)
    tensors: dict[Path, TensorLeaf] = field(default_factory=dict)
    large: dict[str, bytes] = field(default_factory=dict)  # by digest; empty while it is stored apart
    losses: dict[Path, str] = field(default_factory=dict)  # what is not carried, and why


class Photographer:
    """Takes one snapshot. Each attribute has a pickle of its own, so that it can fail alone.

    Args:
        held: By id, the keys of tensors and optimizers' states that RLlib's own checkpoint has.
        stored: The digests of the large values that need not be given again.
        is_quick: Leave out all that is large, as for the start of every episode.
    """

    def __init__(
        self,
        baseline: Baseline,
        held: dict[int, str] | None = None,
        stored: Collection[str] = (),
        is_quick: bool = False,
    ) -> None:
        self._baseline, self._held, self._stored, self._is_quick = baseline, held or {}, stored, is_quick
        self._snapshot = Snapshot()
        self._places: dict[int, tuple[Path, int | None]] = {}  # of the mutable objects in earlier pickles
        self._alive: list[object] = []  # so that their ids stay theirs

    def take(
        self, paths: Iterable[Path], wanted: Callable[[Path, object], bool] = lambda *_: True
    ) -> Snapshot:
        """Return a snapshot of the nodes and tensors at `paths`, with the attributes that are wanted."""
        for path in paths:
            if path in self._baseline.nodes:
                self._add_node(path, wanted)
            elif self._baseline.tensors.get(path) is not None:
                self._add_tensor(path)
        return self._snapshot

    def _add_node(self, path: Path, wanted: Callable[[Path, object], bool]) -> None:
        node, first, leaves = self._baseline.objects[path], self._baseline.nodes[path], {}
        attributes = dict(attributes_of(node))
        is_setting = isinstance(node, type) or internals.is_config(node)
        # First objects go first, so that another attribute which holds one becomes the alias.
        for name in sorted(attributes, key=lambda name: attributes[name] is not first.get(name, _NEW).value):
            value, built = attributes[name], first.get(name, _NEW)
            if id(value) in self._held and not hasattr(value, "shape"):
                continue
            if not wanted((*path, name), value) or (self._is_quick and built.size > _SMALL):
                continue
            try:
                leaves[name] = self._leaf((*path, name), value, built, is_setting or name == "config")
            except pickling.TooLarge:
                continue
            except Exception as error:
                self._snapshot.losses[(*path, name)] = str(error) or type(error).__name__
        class_name = f"{type(node).__module__}:{type(node).__qualname__}"
        self._snapshot.nodes[path] = Node(class_name, leaves, list(first.keys() - attributes.keys()))

    def _add_tensor(self, path: Path) -> None:
        tensor = self._baseline.objects[path]
        if key := self._held.get(id(tensor)):
            leaf = Leaf("held", key, None, False, True)
        else:
            packed = tensors.pack(tensor)
            built = Built(packed, self._baseline.tensors[path], packed.data.nbytes)
            if self._is_quick and built.size > _SMALL // 2:
                return
            leaf = self._pickled_leaf(path, packed, built, needs_no_copy=lambda: False)
        self._snapshot.tensors[path] = TensorLeaf(leaf, tensor.requires_grad, str(tensor.device))

    def _leaf(self, path: Path, value: object, built: Built, is_setting: bool) -> Leaf:
        def needs_no_copy() -> bool:
            return is_setting or not may_be_drawn(path[-1], value)

        if type(value) in _NUMBERS:
            is_unchanged = type(value) is type(built.value) and (value is built.value or value == built.value)
            if is_unchanged and needs_no_copy():
                return Leaf("built", None, scalar_digest(value), True, False)
            return Leaf("number", value, built.digest, is_unchanged, False)
        if isinstance(value, str | PurePath) and value is not built.value and (anchor := _anchor_of(value)):
            return Leaf("path", (value, anchor), built.digest, False, False)
        return self._pickled_leaf(path, value, built, needs_no_copy)

    def _pickled_leaf(
        self, path: Path, value: object, built: Built, needs_no_copy: Callable[[], bool]
    ) -> Leaf:
        paths, is_same = self._baseline.paths, value is built.value
        if is_same and built.size > UNCHECKED:
            pickled = pickling.Pickled(0, 0, built.size, built.digest or 0)
        else:
            pickled = pickling.dump(value, paths, keep=HUGE, look=_SMALL if self._is_quick else math.inf)
        if self._is_quick and pickled.size > _SMALL:
            raise pickling.TooLarge
        if pickled.handles:
            self._snapshot.losses[path] = f"it holds a {pickled.handles[0]}"
        is_unchanged = pickled.digest == built.digest
        facts = built.digest, is_unchanged, is_same
        if place := self._places.get(id(value)):
            return Leaf("alias", place, *facts)
        is_left = is_unchanged and (pickled.size > HUGE or needs_no_copy())
        if pickled.size > HUGE and not is_left:
            pickled = pickling.dump(value, paths)
        elif not is_left and not self._places.keys().isdisjoint(pickled.objects):
            pickled = pickling.dump(value, paths, elsewhere=self._places)
        self._note_places(path, value, {} if is_left else pickled.objects)
        if is_left:
            return Leaf("built", None, *facts)
        data = b"".join(pickled.chunks)
        if len(data) < LARGE:
            return Leaf("pickle", data, *facts)
        digest = hashlib.sha256(data).hexdigest()[:24]
        self._snapshot.large[digest] = b"" if digest in self._stored else data
        return Leaf("large", digest, *facts)

    def _note_places(self, path: Path, value: object, inside: dict[int, tuple[int, object]]) -> None:
        for number, item in (*inside.values(), (None, value)):
            if not isinstance(item, _IMMUTABLE) and id(item) not in self._baseline.paths:
                self._places[id(item)] = path, number
                self._alive.append(item)


def _anchor_of(text: str | PurePath) -> str | None:
    """Return the file or the folder that has to exist for this to be of use, if it is a path that does."""
    places = (str(text), os.path.dirname(text)) if os.path.isabs(text) else ()
    return next(filter(os.path.exists, places), None)
