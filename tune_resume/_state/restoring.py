"""Fill newly built objects from a snapshot, so that what the user has changed wins."""

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy

from tune_resume._common import generators
from tune_resume._common.containment import ignored
from tune_resume._record.outages import PASSING
from tune_resume._state import arrays, chunks, pickling, tensors
from tune_resume._state.baseline import Baseline, Built, describe
from tune_resume._state.devices import Devices
from tune_resume._state.finding import Finder
from tune_resume._state.identity import IdentityReplacer
from tune_resume._state.kinds import Path, assign, holders_of, remove
from tune_resume._state.refilling import refill
from tune_resume._state.snapshot import OWN_STATE, Leaf, Snapshot, can_be_shared

_Loaded = tuple[Any, dict[int, object]]  # a value, and the objects of its pickle by number
_Filter = Callable[[Path], bool]


class Restorer:
    """Puts the attributes of one snapshot back. An attribute that fails stays as it is.

    Args:
        stored: The chunks of the snapshot's large values.
        changed: The roots that were built from another config or other code than the saved ones. There an
            attribute comes back only if training changed it, and its first value is still the same.
        held: The tensors of the caller's own checkpoint, by their keys.
    """

    def __init__(
        self,
        baseline: Baseline,
        snapshot: Snapshot,
        stored: chunks.Chunks | None = None,
        changed: Collection[str] = (),
        held: Mapping[str, tensors.Packed] | None = None,
    ) -> None:
        self.failures: dict[Path, str] = {}
        self.anew: list[Path] = []  # what training had changed, and a change of the user's has set back
        self._baseline = baseline
        self._objects = baseline.objects
        self._snapshot = snapshot
        self._stored = {} if stored is None else stored
        self._changed = changed
        self._held = held or {}
        self._devices = Devices(baseline, snapshot)
        self._values: dict[Path, _Loaded] = {}
        self._finder = Finder(baseline, snapshot, changed, self._value, self._new_tensor)
        self._taken: set[int] = set()  # the built objects that some leaf has become
        self._asked: set[Path] = set()  # the nodes that have been given their own state
        self._set_by_protocol: set[Path] = set()
        self._wanted: _Filter = lambda _: False
        self._renewed: _Filter = lambda _: False

    def restore(self, wanted: _Filter = lambda _: True, renewed: _Filter = lambda _: False) -> None:
        """Restore the `wanted` attributes and tensors. Those that are `renewed` get their first values."""
        self.give_own_states(wanted)
        self._wanted = wanted
        self._renewed = renewed
        for path in self._snapshot.tensors:
            if path in self._baseline.tensors and wanted(path) and not renewed(path):
                with self._noting_failure(path):
                    self._fill_tensor(path)
        for path in filter(self._finder.fits, self._snapshot.nodes):
            self._fill_node(path)

    def give_own_states(self, wanted: _Filter) -> None:
        """Call each object's own protocol, once. What such a call sets is not overwritten afterwards."""
        for path, node in self._snapshot.nodes.items():
            leaf_path = (*path, OWN_STATE)
            is_due = OWN_STATE in node.leaves and path not in self._asked
            if is_due and self._finder.fits(path) and wanted(leaf_path):
                self._asked.add(path)
                with self._noting_failure(leaf_path):
                    self._give_own_state(path)

    def first_fault(self, wanted: _Filter) -> str | None:
        """Return a phrase on the first wanted attribute that does not load, or None. This changes nothing."""
        dry_run = self._dry_run()
        for path, node in self._snapshot.nodes.items():
            for name in node.leaves:
                leaf_path = (*path, name)
                is_needed = name == OWN_STATE or not self._is_opaque(path)
                if is_needed and wanted(leaf_path):
                    with dry_run._noting_failure(leaf_path):
                        dry_run._whole_value(leaf_path)
        return next((f"{path[-1]} does not load: {why}" for path, why in dry_run.failures.items()), None)

    def has_loaded(self, path: Path) -> bool:
        return path in self._values

    def objects(self) -> Iterator[object]:
        """Yield every object that was loaded or made."""
        for value, inside in self._values.values():
            yield value
            yield from inside.values()
        yield from self._finder.made.values()

    def _dry_run(self) -> "Restorer":
        """Return a restorer that wants nothing, and so loads values without changing a built object."""
        return Restorer(self._baseline, self._snapshot, self._stored, self._changed, self._held)

    @contextlib.contextmanager
    def _noting_failure(self, path: Path) -> Iterator[None]:
        try:
            yield
        except PASSING:  # what is still in storage must not be given up
            raise
        except Exception as error:
            self.failures[path] = str(error) or type(error).__name__

    def _is_opaque(self, path: Path) -> bool:
        """Tell whether a node is restored only by its own protocol, or by that of an object around it."""
        owners = map(self._snapshot.nodes.get, holders_of(path))
        return any(owner and owner.is_opaque for owner in owners)

    def _give_own_state(self, path: Path) -> None:
        node = self._objects[path]
        protocol = self._baseline.rules.protocol_of(type(node))
        if protocol is None:
            raise TypeError("its class no longer takes a state")
        state, _ = self._load(path, self._snapshot.nodes[path].leaves[OWN_STATE])

        before = self._attributes_under(path)
        try:
            getattr(node, protocol.set)(state)
        except Exception as error:
            raise ValueError(f"{protocol.set} fails with {error!r}") from error
        for leaf_path, now in self._attributes_under(path).items():
            then = before.get(leaf_path)
            if then is None or then.value is not now.value or then.digest != now.digest:
                self._set_by_protocol.add(leaf_path)

    def _attributes_under(self, owner: Path) -> dict[Path, Built]:
        pickler = self._baseline.pickler()
        found = {}
        for path in self._baseline.nodes:
            if path[: len(owner)] == owner and owner in holders_of(path):
                for name, built in self._baseline.describe_node(path, pickler).items():
                    found[(*path, name)] = built
        return found

    def _fill_tensor(self, path: Path) -> None:
        leaf, learns, _, gradient = self._snapshot.tensors[path]
        tensor = self._objects[path]
        is_changed = path[0] in self._changed
        packed = None if self._is_as_saved(tensor, leaf) else self._packed(path, leaf)
        if packed:
            if is_changed and not tensors.is_lazy(tensor) and packed.shape != tuple(tensor.shape):
                self.anew.append(path)
                return
            tensors.fill(tensor, tensors.unpack(packed))
        if not is_changed and tensor.is_leaf:
            tensor.requires_grad_(learns)
        if gradient:
            tensor.grad = tensors.unpack(self._load(path, gradient)[0]).to(tensor.device)

    def _is_as_saved(self, tensor: tensors.Tensor, leaf: Leaf) -> bool:
        if not leaf.is_unchanged or not tensors.is_dense(tensor):
            return False
        return self._digest_of(tensors.pack(tensor)) == leaf.built

    def _digest_of(self, value: object) -> int | None:
        return describe(value, self._baseline.pickler()).digest

    def _packed(self, path: Path, leaf: Leaf) -> tensors.Packed | None:
        if leaf.form == "held":
            return self._held.get(leaf.content)
        return None if leaf.form == "built" else self._load(path, leaf)[0]

    def _new_tensor(self, path: Path) -> tensors.Tensor | None:
        leaf, learns, device, _ = self._snapshot.tensors[path]
        packed = self._packed(path, leaf)
        return tensors.unpack(packed, self._devices.of(path, device or "cpu"), learns) if packed else None

    def _fill_node(self, path: Path) -> None:
        saved = self._snapshot.nodes[path]
        is_opaque = self._is_opaque(path)
        for name, leaf in saved.leaves.items():
            leaf_path = (*path, name)
            if name != OWN_STATE and self._wanted(leaf_path):
                with self._noting_failure(leaf_path):
                    self._restore_attribute(leaf_path, leaf, is_opaque)

        if path[0] in self._changed or is_opaque:
            return
        for name in saved.deleted:
            if self._wanted((*path, name)):
                with contextlib.suppress(AttributeError, KeyError):
                    remove(self._objects[path], name)

    def _restore_attribute(self, path: Path, leaf: Leaf, is_opaque: bool) -> None:
        node = self._objects[path[:-1]]
        name = path[-1]
        built = self._built(path)
        # A protocol is likely to forget the generators.
        is_left_to_protocol = is_opaque and not self._is_generator(path, leaf)
        if is_left_to_protocol or path in self._set_by_protocol:
            if built and path[0] in self._changed and leaf.built != built.digest:
                assign(node, name, built.value)
        elif self._begins_anew(path, leaf):
            if not leaf.is_unchanged:
                self.anew.append(path)
            if built:  # the caller's own restore may have replaced the value
                assign(node, name, built.value)
        elif leaf.form != "built" or built:
            assign(node, name, self._whole_value(path))

    def _built(self, path: Path) -> Built | None:
        """Return an attribute's first value in this process, if its node was built and is the one to fill."""
        owner = path[:-1]
        return self._baseline.nodes[owner].get(path[-1]) if self._finder.fits(owner) else None

    def _leaf_at(self, path: Path) -> Leaf:
        return self._snapshot.nodes[path[:-1]].leaves[path[-1]]

    def _is_generator(self, path: Path, leaf: Leaf) -> bool:
        if not leaf.is_large and leaf.form != "built":
            with ignored():  # the protocol answers for a value that does not load
                return generators.is_generator(self._dry_run()._value(path))
        return False

    def _begins_anew(self, path: Path, leaf: Leaf) -> bool:
        """Tell whether an attribute gets its first value, and not the saved one."""
        if self._renewed(path):
            return True
        if path[0] not in self._changed:
            return False
        built = self._built(path)
        is_built_alike = leaf.built == (built.digest if built else None)
        return leaf.is_unchanged or not (is_built_alike or self._is_same_array(path, built))

    def _is_same_array(self, path: Path, built: Built | None) -> bool:
        """Tell whether an array of the saved shape was built. Its values were probably drawn at random."""
        if not (built and isinstance(built.value, numpy.ndarray)):
            return False
        return bool(numpy.shape(self._dry_run()._value(path)) == built.value.shape)

    def _whole_value(self, path: Path) -> object:
        """Return an attribute's saved value, with the attributes of the nodes that were made for it."""
        with self._finder.completing():
            return self._value(path)

    def _value(self, path: Path) -> object:
        """Return an attribute's saved value. An attribute that had kept its first object keeps it again."""
        if path not in self._values:
            self._values[path] = self._resolve(path)
        return self._values[path][0]

    def _resolve(self, path: Path) -> _Loaded:
        leaf = self._leaf_at(path)
        built = self._built(path)
        if leaf.form == "built":
            if not built:
                raise LookupError(f"it refers to {'.'.join(path)}, which was not built this time")
            return built.value, {}
        if built and (equal := self._built_if_equal(leaf, built)):
            return equal

        value, inside = self._load(path, leaf)
        if path in self._set_by_protocol:
            return self._baseline.attributes_at(path[:-1])[path[-1]], inside
        if not built:
            return value, inside
        if leaf.is_unchanged and path[0] in self._changed:
            return built.value, inside
        if leaf.is_unchanged and leaf.built != built.digest and leaf.form != "alias":
            value = self._with_own_identity(path, value, built)

        # A value may be loaded only for a part that another attribute shares. The built one then stays as is.
        is_wanted = leaf.is_same_object and self._wanted(path) and not self._begins_anew(path, leaf)
        if is_wanted and leaf.form != "alias" and self._refill(built.value, value, inside):
            return built.value, inside
        return value, inside

    def _built_if_equal(self, leaf: Leaf, built: Built) -> _Loaded | None:
        """Return the built value if it is just what was saved. It then needs no loading, and stays itself."""
        if leaf.form != "pickle" or not leaf.is_unchanged or leaf.built != built.digest:
            return None
        pickled = self._baseline.pickler().dump(built.value)
        own = {key for key, (_, value) in pickled.objects.items() if can_be_shared(value)}
        own -= self._baseline.paths.keys()
        if pickled.digest != leaf.built or not own.isdisjoint(self._taken) or not self._all_fit(pickled):
            return None
        self._taken |= own
        return built.value, dict(pickled.objects.values())

    def _all_fit(self, pickled: pickling.Pickled) -> bool:
        """Tell whether every saved node that a pickle refers to is the one to fill."""
        paths = self._baseline.paths
        named = {paths[key] for key in pickled.objects.keys() & paths.keys()}
        return all(map(self._finder.fits, named & self._snapshot.nodes.keys()))

    def _refill(self, target: object, source: object, inside: dict[int, object]) -> bool:
        """Refill a built object, unless its memory is constant or already holds another leaf."""
        memory = arrays.owner_of(target) if isinstance(target, numpy.ndarray) else target
        is_its_view = isinstance(source, numpy.ndarray) and arrays.owner_of(source) is memory
        is_taken = id(target) in self._taken or (id(memory) in self._taken and not is_its_view)
        if is_taken or memory in self._baseline.constants or source in self._baseline.constants:
            return False
        if not refill(target, source, inside):
            return False
        self._taken |= {id(target), id(memory)}
        return True

    def _with_own_identity(self, path: Path, value: object, built: Built) -> object:
        """Return a saved value that was built otherwise this time, without the old process's parts."""
        replacer = IdentityReplacer(self._snapshot.process or {}, self._baseline.identity)
        value = replacer.merged(value, built.value)
        if replacer.missing:
            self.failures[path] = f"{replacer.missing[0]} is not on this machine"
        return built.value if self._digest_of(value) == built.digest else value

    def _load(self, path: Path, leaf: Leaf) -> _Loaded:
        if leaf.form == "number":
            return leaf.content, {}
        if leaf.form == "path":  # say of a temporary folder, which its owner then has to make again
            value, anchor = leaf.content
            if not os.path.exists(anchor):
                raise FileNotFoundError(f"{anchor} is not on this machine")
            return value, {}
        if leaf.form == "alias":
            return self._follow(leaf.content), {}
        parts = chunks.read(leaf.content, self._stored)
        find = functools.partial(self._finder.find, is_changed=path[0] in self._changed)
        return pickling.load(parts, find, self._follow, functools.partial(self._devices.of, path))

    def _follow(self, place: tuple[Path, int | None]) -> object:
        """Return another leaf's value, or the object that has a number in that leaf's pickle."""
        path, number = place
        value = self._value(path)
        if number is None:
            return value

        leaf = self._leaf_at(path)
        if leaf.form == "built" and not self._values[path][1]:
            pickled = self._baseline.pickler().dump(value)
            if pickled.digest != leaf.built:
                raise LookupError(f"it is a part of {path[-1]}, which was built otherwise this time")
            self._values[path] = value, dict(pickled.objects.values())
        return self._values[path][1][number]
