"""Fill newly built objects from a snapshot, so that what the user has changed wins."""

import collections
import contextlib
import functools
import os
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy

from tune_resume import handles
from tune_resume._common import generators
from tune_resume._rllib.state import pickling, tensors
from tune_resume._rllib.state.baseline import Baseline, Built
from tune_resume._rllib.state.devices import Devices
from tune_resume._rllib.state.kinds import assign
from tune_resume._rllib.state.pickling import Path
from tune_resume._rllib.state.snapshot import Leaf, Snapshot

_BUILT_OTHERWISE = "it is too large to store, and was built otherwise this time"


class Restorer:
    """Puts the attributes of one snapshot back. One that fails keeps the value that it has.

    Args:
        changed: The roots that were built from another config or other code than the saved ones. There an
            attribute comes back only if training changed it, and its first value is still the same.
        held: The tensors of RLlib's own checkpoint, by their keys.
    """

    def __init__(
        self,
        baseline: Baseline,
        snapshot: Snapshot,
        changed: Collection[str] = (),
        held: Mapping[str, tensors.Packed] | None = None,
    ) -> None:
        self._baseline, self._snapshot, self._changed, self._held = baseline, snapshot, changed, held or {}
        self._devices = Devices(baseline, snapshot)
        self._values: dict[Path, tuple[object, dict[int, object]]] = {}
        self._made: dict[Path, object] = {}  # the nodes that the baseline lacks
        self._wanted: Callable[[Path], bool] = lambda _: False
        self._renewed: Callable[[Path], bool] = lambda _: False
        self.failures: dict[Path, str] = {}
        self.anew: list[Path] = []  # what training had changed, and a change of the user's has set back

    def restore(
        self, wanted: Callable[[Path], bool], renewed: Callable[[Path], bool] = lambda _: False
    ) -> None:
        """Restore the attributes and tensors that are wanted. The renewed get their first value."""
        self._wanted, self._renewed = wanted, renewed
        for path, (leaf, learns, _) in self._snapshot.tensors.items():
            if path in self._baseline.tensors and wanted(path) and not renewed(path):
                with self._alone(path):
                    self._fill_tensor(path, leaf, learns)
        for path, node in self._snapshot.nodes.items():
            if path in self._baseline.nodes and self._fits(path):
                for name, leaf in node.leaves.items():
                    if wanted((*path, name)):
                        with self._alone((*path, name)):
                            self._restore_attribute(path, name, leaf)
                deleted = () if path[0] in self._changed else node.deleted
                for name in (name for name in deleted if wanted((*path, name))):
                    with contextlib.suppress(AttributeError):
                        object.__delattr__(self._baseline.objects[path], name)

    def first_fault(self, wanted: Callable[[Path], bool]) -> str | None:
        """Say which of the wanted attributes does not load, and change nothing."""
        trial = self._without_effects()
        for path, node in self._snapshot.nodes.items():
            for leaf_path in filter(wanted, ((*path, name) for name in node.leaves)):
                with trial._alone(leaf_path):
                    trial._value(leaf_path)
        return next((f"{path[-1]} does not load: {why}" for path, why in trial.failures.items()), None)

    def _without_effects(self) -> "Restorer":
        return Restorer(self._baseline, self._snapshot, self._changed, self._held)

    def has_loaded(self, path: Path) -> bool:
        return path in self._values

    def objects(self) -> Iterator[object]:
        """Yield all that was loaded."""
        for value, inside in self._values.values():
            yield from (value, *inside.values())
        yield from self._made.values()

    @contextlib.contextmanager
    def _alone(self, path: Path) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failures[path] = str(error) or type(error).__name__

    def _fits(self, path: Path) -> bool:
        """Tell whether the object at a path is the saved one's like. A root or an attribute always is."""
        name = self._snapshot.nodes[path].class_name.rpartition(":")[2]
        return not path[-1].isdigit() or type(self._baseline.objects[path]).__qualname__ == name

    def _fill_tensor(self, path: Path, leaf: Leaf, learns: bool) -> None:
        tensor, is_changed = self._baseline.objects[path], path[0] in self._changed
        if leaf.form == "built" and leaf.built != self._baseline.tensors[path] and not is_changed:
            raise ValueError(_BUILT_OTHERWISE)
        is_held = leaf.form == "held"
        packed = self._held.get(leaf.content) if is_held else leaf.content and self._load(path, leaf)[0]
        if packed and is_changed and packed.shape != tuple(tensor.shape):
            self.anew.append(path)
        elif packed:
            tensors.fill(tensor, tensors.unpack(packed))
        if not is_changed and tensor.is_leaf:
            tensor.requires_grad_(learns)

    def _restore_attribute(self, path: Path, name: str, leaf: Leaf) -> None:
        built, node = self._baseline.nodes[path].get(name), self._baseline.objects[path]
        is_built_alike = leaf.built == (built.digest if built else None)
        if self._begins_anew((*path, name), leaf, built):
            self.anew += [] if leaf.is_unchanged else [(*path, name)]
            if built:  # RLlib's own restore may have replaced it
                assign(node, name, built.value)
        elif leaf.form == "built" and built and not is_built_alike and built.size > pickling.HUGE:
            raise ValueError(_BUILT_OTHERWISE)
        elif leaf.form != "built" or built:
            assign(node, name, self._value((*path, name)))

    def _begins_anew(self, path: Path, leaf: Leaf, built: Built | None) -> bool:
        if self._renewed(path) or path[0] not in self._changed:
            return self._renewed(path)
        is_built_alike = leaf.built == (built.digest if built else None)
        return leaf.is_unchanged or not (is_built_alike or self._is_same_array(path, built))

    def _is_same_array(self, path: Path, built: Built | None) -> bool:
        """Tell whether it is an array of the saved shape. Its first values were probably drawn at random."""
        if not (built and isinstance(built.value, numpy.ndarray)):
            return False
        return bool(numpy.shape(self._without_effects()._value(path)) == built.value.shape)

    def _value(self, path: Path) -> object:
        """Return an attribute's saved value. If that was still its first object, so is this."""
        if path not in self._values:
            leaf = self._snapshot.nodes[path[:-1]].leaves[path[-1]]
            built = self._baseline.nodes.get(path[:-1], {}).get(path[-1])
            if leaf.form == "built" and not built:
                raise LookupError(f"it refers to {'.'.join(path)}, which was not built this time")
            if built and (leaf.form == "built" or (path[0] in self._changed and leaf.is_unchanged)):
                inside = self._load(path, leaf)[1] if leaf.form != "built" else {}
                self._values[path] = built.value, inside
            else:
                value, inside = self._load(path, leaf)
                # It may be loaded only for a part that another attribute shares, and must then stay as it is.
                is_taken = (
                    leaf.is_same_object and self._wanted(path) and not self._begins_anew(path, leaf, built)
                )
                if built and is_taken and _refill(built.value, value):
                    value = built.value
                self._values[path] = value, inside
        return self._values[path][0]

    def _load(self, path: Path, leaf: Leaf) -> tuple[Any, dict[int, object]]:
        if leaf.form == "number":
            return leaf.content, {}
        if leaf.form == "path":  # say of a temporary folder, which its owner then has to make again
            if not os.path.exists(leaf.content[1]):
                raise FileNotFoundError(f"{leaf.content[1]} is not on this machine")
            return leaf.content[0], {}
        if leaf.form == "alias":
            return self._follow(leaf.content), {}
        data = self._snapshot.large[leaf.content] if leaf.form == "large" else leaf.content
        if not data:
            raise FileNotFoundError("the piece that holds it is missing")
        return pickling.load(data, self._find, self._follow, functools.partial(self._devices.of, path))

    def _follow(self, place: tuple[Path, int | None]) -> object:
        path, number = place
        value = self._value(path)
        return value if number is None else self._values[path][1][number]

    def _find(self, path: Path) -> object:
        """Return the object at a path. One that was adopted late may be missing here, and is made."""
        if path in self._baseline.objects:
            return self._baseline.objects[path]
        if path not in self._made and path in self._snapshot.tensors:
            leaf, learns, device = self._snapshot.tensors[path]
            packed = self._held[leaf.content] if leaf.form == "held" else self._load(path, leaf)[0]
            self._made[path] = tensors.unpack(packed, self._devices.of(path, device or "cpu"), learns)
        elif path not in self._made:
            if path not in self._snapshot.nodes or len(path) == 1:
                raise LookupError(f"it refers to {'.'.join(path)}, which is not there any more")
            node = self._snapshot.nodes[path]
            cls = pkgutil.resolve_name(node.class_name)
            made = self._made[path] = cls.__new__(cls)
            for name in node.leaves:
                assign(made, name, self._value((*path, name)))
        return self._made[path]


def _refill(target: Any, source: Any) -> bool:
    """Give `target` the content of `source` if that can be done, since closures and views may hold it."""
    if target is source or type(target) is not type(source) or id(target) in handles.lazy_values():
        return False
    if isinstance(target, numpy.ndarray):
        if not target.flags.writeable or (target.shape, target.dtype) != (source.shape, source.dtype):
            return False
        target[...] = source
    elif generators.is_generator(target):
        generators.copy_state(source, target)
    elif type(target) in (dict, set, collections.defaultdict, collections.OrderedDict):
        target.clear()
        target.update(source)
    elif type(target) is list or (type(target) is collections.deque and target.maxlen == source.maxlen):
        target.clear()
        target.extend(source)
    else:
        return False
    return True
