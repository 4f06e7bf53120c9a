"""Take a snapshot of all that a baseline's nodes hold. Its classes are stored in checkpoints, by name."""

import enum
import math
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple, Protocol

import numpy

from tune_resume._state import chunks, identity, tensors
from tune_resume._state.baseline import Baseline, Built, describe
from tune_resume._state.kinds import CODE, NUMBERS, Path, holders_of
from tune_resume._state.pickling import Pickled, TooLarge
from tune_resume._state.variables import is_importable

OWN_STATE = "<state>"  # the name of the leaf with what an object's own protocol gave

_IMMUTABLE = (str, bytes, tuple, frozenset, enum.Enum, numpy.dtype, numpy.generic, types.CodeType, *CODE)
_NEW = Built(object(), None, 0)  # the first value of an attribute that training has added


class Leaf(NamedTuple):
    """One attribute. Its content depends on its form.

    | Form | Content |
    |---|---|
    | "number" | The value |
    | "pickle" | Its `Stored` parts |
    | "linked" | The same, of a pickle that refers to objects in other leaves |
    | "alias" | The path of another leaf, and a number in that one's pickle or None |
    | "path" | The value, and what has to exist on the machine for it to come back |
    | "held" | The key of a tensor that the caller's own checkpoint has |
    | "built" | Nothing, since it is given or built again |
    """

    form: str
    content: Any
    built: int | None  # the digest of its first value
    is_unchanged: bool
    is_same_object: bool  # as at first, so that others may hold it too
    digest: int | None = None  # of its value; older checkpoints do not say

    @property
    def is_large(self) -> bool:
        return isinstance(self.content, chunks.Stored) and self.content.is_large


class Node(NamedTuple):
    """One object's attributes."""

    class_name: str  # "module:name"
    leaves: dict[str, Leaf]
    deleted: list[str]
    is_opaque: bool = False  # some of it cannot be saved, so its own protocol alone speaks for it
    defines: str = ""  # "module:name", if the object is itself a class


class TensorLeaf(NamedTuple):
    """One tensor of the baseline."""

    leaf: Leaf
    learns: bool
    device: str = ""  # older checkpoints do not say
    gradient: Leaf | None = None


@dataclass
class Snapshot:
    """The state under some roots."""

    nodes: dict[Path, Node] = field(default_factory=dict)
    tensors: dict[Path, TensorLeaf] = field(default_factory=dict)
    losses: dict[Path, str] = field(default_factory=dict)  # what is not carried, and why
    process: identity.Identity | None = None

    def large_values(self) -> Iterator[tuple[Path, chunks.Stored]]:
        """Yield the values that are stored in chunks, each with its path."""
        for path, node in self.nodes.items():
            yield from (((*path, name), leaf.content) for name, leaf in node.leaves.items() if leaf.is_large)
        for path, tensor in self.tensors.items():
            yield from (
                (path, leaf.content) for leaf in (tensor.leaf, tensor.gradient) if leaf and leaf.is_large
            )


class Writer(Protocol):
    """Takes the parts of each value."""

    def put(self, parts: Sequence[chunks.Part], /) -> chunks.Stored: ...


def name_of(cls: type) -> str:
    """Return a class's name as a `Node` has it."""
    return f"{cls.__module__}:{cls.__qualname__}"


def can_be_shared(value: object) -> bool:
    """Tell whether it makes a difference that two places hold this very object, and not equal ones."""
    if isinstance(value, types.FunctionType):  # one that is pickled by value has its own closure
        return not is_importable(value)
    return not isinstance(value, _IMMUTABLE)


def capture(
    baseline: Baseline,
    writer: Writer | None = None,
    *,
    paths: Iterable[Path] | None = None,
    wanted: Callable[[object], bool] = lambda _: True,
    held: Mapping[int, str] | None = None,
    limit: float = math.inf,
    keeps: Callable[[object, Pickled], bool] = lambda *_: True,
) -> Snapshot:
    """Return a snapshot of a baseline's objects as they are now.

    Args:
        writer: Takes the large values. Without one, the snapshot itself holds them.
        paths: The nodes and tensors to capture, if not all.
        wanted: Tells by its value whether an attribute is captured.
        held: By id, the keys of the tensors and other values that the caller's own checkpoint has.
        limit: Leave out every value that has more bytes.
        keeps: Tells whether a value that is still as it was built is stored. If not, only its digest is.
    """
    capturing = _Capture(baseline, writer.put if writer else chunks.inline, held or {}, limit, keeps)
    for path in list(baseline.objects if paths is None else paths):
        if path in baseline.nodes:
            capturing.add_node(path, wanted)
        elif path in baseline.tensors:
            capturing.add_tensor(path)
    capturing.forgive_losses_under_protocols()
    return capturing.snapshot


@dataclass
class _Capture:
    """A snapshot while it is taken. Each attribute has a pickle of its own, so that it can fail alone."""

    baseline: Baseline
    store: Callable[[list[chunks.Part]], chunks.Stored]
    held: Mapping[int, str]
    limit: float
    keeps: Callable[[object, Pickled], bool]

    def __post_init__(self) -> None:
        self.snapshot = Snapshot(process=self.baseline.identity)
        self._pickler = self.baseline.pickler(self.limit)
        self._unstored: set[Path] = set()  # the leaves of which `keeps` wants only the digest
        self._holders: dict[int, Path] = {}  # by id, the leaf that has each object
        self._objects: dict[Path, dict[int, tuple[int | None, object]]] = {}  # in each leaf, by id

    def add_node(self, path: Path, wanted: Callable[[object], bool]) -> None:
        node = self.baseline.objects[path]
        first = self.baseline.nodes[path]
        rules = self.baseline.rules
        attributes = rules.attributes_of(node)
        leaves = {}
        # First objects go first, so that another attribute which holds one becomes the alias.
        for name in sorted(attributes, key=lambda name: attributes[name] is not first.get(name, _NEW).value):
            value = attributes[name]
            built = first.get(name, _NEW)
            is_held = id(value) in self.held and not hasattr(value, "shape")
            if is_held or not wanted(value) or built.size > self.limit:
                continue
            leaf_path = (*path, name)
            if leaf := self._try(
                leaf_path, self._leaf, leaf_path, value, built, rules.is_setting(node, name)
            ):
                leaves[name] = leaf

        if rules.has_protocol(node):
            leaf = self._try((*path, OWN_STATE), self._own_state, node)
            if leaf:
                leaves[OWN_STATE] = leaf
        deleted = list(first.keys() - attributes.keys())
        defines = name_of(node) if isinstance(node, type) else ""
        self.snapshot.nodes[path] = Node(name_of(type(node)), leaves, deleted, defines=defines)

    def add_tensor(self, path: Path) -> None:
        tensor = self.baseline.objects[path]
        if not tensors.has_values(tensor):
            return
        leaf: Leaf | None
        gradient = None
        if key := self.held.get(id(tensor)):
            leaf = Leaf("held", key, None, False, True)
        else:
            leaf = self._try(path, self._tensor_leaf, tensor, self.baseline.tensors[path])
            if tensor.is_leaf and tensor.grad is not None and self.baseline.rules.needs_gradient(tensor):
                gradient = self._try((*path, "grad"), self._tensor_leaf, tensor.grad, None)
        if leaf:
            self.snapshot.tensors[path] = TensorLeaf(leaf, tensor.requires_grad, str(tensor.device), gradient)

    def forgive_losses_under_protocols(self) -> None:
        """Drop the losses inside objects that give their own state, and mark those objects as opaque."""
        nodes = self.snapshot.nodes
        for path in list(self.snapshot.losses):
            for owner in holders_of(path[:-1]):
                if owner in nodes and OWN_STATE in nodes[owner].leaves:
                    nodes[owner] = nodes[owner]._replace(is_opaque=True)
                    del self.snapshot.losses[path]
                    break

    def _try(self, path: Path, make: Callable[..., Leaf], *args: object) -> Leaf | None:
        """Return the leaf that `make` makes. A failure is noted as a loss at `path`."""
        try:
            return make(*args)
        except TooLarge:
            pass
        except MemoryError:  # the next save may have more
            raise
        except Exception as error:
            self.snapshot.losses[path] = str(error) or type(error).__name__
        return None

    def _own_state(self, node: object) -> Leaf:
        """The pickle shares nothing with the attributes, which the object may clear as it takes its state."""
        protocol = self.baseline.rules.protocol_of(type(node))
        assert protocol
        try:
            state = getattr(node, protocol.get)()
        except Exception as error:
            raise ValueError(f"{protocol.get}() fails with {error!r}") from error
        pickled = self.baseline.pickler(self.limit, has_paths=False).dump(state)
        return Leaf("pickle", self.store(pickled.parts), None, False, False)

    def _tensor_leaf(self, tensor: tensors.Tensor, built: int | None) -> Leaf:
        if not tensors.is_dense(tensor):
            raise ValueError("it is a tensor that is not dense")
        pickled = self._pickler.dump(tensors.pack(tensor))
        is_unchanged = pickled.digest == built
        is_constant = tensors.base_of(tensor) in self.baseline.constants
        if is_unchanged and (is_constant or not self.keeps(tensor, pickled)):
            return Leaf("built", None, built, True, True, built)
        return Leaf("pickle", self.store(pickled.parts), built, is_unchanged, True, pickled.digest)

    def _leaf(self, path: Path, value: object, built: Built, is_setting: bool) -> Leaf:
        is_same = value is built.value
        if type(value) in NUMBERS:
            digest = built.digest if is_same else describe(value, self._pickler).digest
            is_unchanged = digest == built.digest
            form = "built" if is_unchanged and is_setting else "number"
            return Leaf(form, value, built.digest, is_unchanged, False, digest)
        if isinstance(value, str | PurePath) and not is_same:
            anchor = identity.anchor_of(str(value))
            if anchor:
                return Leaf("path", (value, anchor), built.digest, False, False)

        pickled = self._pickler.dump(value)
        if pickled.handles:
            self.snapshot.losses[path] = f"it holds a {pickled.handles[0]}"
        is_unchanged = pickled.digest == built.digest
        facts = built.digest, is_unchanged, is_same, pickled.digest

        if place := self._place_of(id(value)):
            if is_unchanged and is_same and place[0] in self._unstored:
                return Leaf("built", None, *facts)
            return Leaf("alias", place, *facts)
        if is_unchanged and is_setting:
            self._note_objects(path, value, {})
            return Leaf("built", None, *facts)
        if is_unchanged and not self.keeps(value, pickled):
            self._unstored.add(path)
            self._note_objects(path, value, pickled.objects)
            return Leaf("built", None, *facts)

        # The objects that earlier leaves hold stand as their places, so that they stay shared.
        shared = pickled.objects.keys() & self._holders.keys()
        links = {key: place for key in shared if (place := self._place_of(key))}
        if links:
            pickled = self._pickler.dump(value, links)
        leaf = Leaf("linked" if links else "pickle", self.store(pickled.parts), *facts)
        self._note_objects(path, value, pickled.objects)
        return leaf

    def _note_objects(self, path: Path, value: object, inside: Mapping[int, tuple[int, object]]) -> None:
        self._objects[path] = {**inside, id(value): (None, value)}
        self._holders.update(dict.fromkeys(self._objects[path], path))

    def _place_of(self, key: int) -> tuple[Path, int | None] | None:
        """Return where an earlier leaf has an object, if it matters that the object stays one."""
        if key not in self._holders or key in self.baseline.paths:
            return None
        path = self._holders[key]
        number, value = self._objects[path][key]
        return (path, number) if can_be_shared(value) else None
