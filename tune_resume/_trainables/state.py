"""The objects of one trainable from the start of its loop: capturing them, and filling them."""

import copy
import importlib
import itertools
import sys
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy

from tune_resume._common import generators
from tune_resume._state import tensors
from tune_resume._state.baseline import VARIABLES, Baseline
from tune_resume._state.chunks import LARGE, Chunks
from tune_resume._state.in_files import SparingWriter
from tune_resume._state.kinds import Path
from tune_resume._state.pickling import Pickled
from tune_resume._state.restoring import Restorer
from tune_resume._state.snapshot import OWN_STATE, Leaf, Snapshot, capture
from tune_resume._state.variables import variables_of_modules
from tune_resume._trainables import internals
from tune_resume._trainables.rules import TrainingRules

MODULE = "module "  # begins the name of a root with the variables of one of the project's modules
OWN = "variables"  # the root with a function's variables, or a class's attributes

# Bytes, for all the values that training never changes. A split fits, and a data set does not.
_ROOM_FOR_DRAWN = 512 << 10
_CLOCKS = (time.time, time.monotonic, time.perf_counter)
_LONGEST_SET_UP_S = 86_400

Key = tuple[Path, bool]
"""A path, and whether it means the tensor there or the attribute that holds it."""


class Look(NamedTuple):
    """The attributes at one moment."""

    values: dict[Path, object]
    digests: dict[Key, int | None]


@dataclass
class Filled:
    """What a fill has done, and what it has not, as names for the user."""

    objects: list[object] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    anew: list[str] = field(default_factory=list)  # because of a change
    otherwise: list[str] = field(default_factory=list)  # than the set-up made them before


class TrainingState:
    """The baseline of some roots and of the project's modules.

    Args:
        is_ours: Whether we write the checkpoints.
        keeps_drawn: Whether to store small arrays and lists that training has not changed, to put them
            back. That would be wrong where the set-up may have made them from the checkpoint.
    """

    def __init__(self, roots: Mapping[str, object], is_ours: bool, keeps_drawn: bool) -> None:
        self.imported: list[str] = []  # the project's modules that came after the baseline
        self._keeps_drawn = keeps_drawn
        self._rules = TrainingRules(is_ours)
        self._baseline = Baseline(self._rules)
        self._roots = dict(roots)
        self._seen_modules: set[str] = set()
        self._adopt_modules()
        self._largest_drawn = self._find_largest_drawn()
        firsts = ((key[0], value) for key, value in self._first_values() if generators.is_generator(value))
        self._generators = dict(firsts)

    def close(self) -> None:
        self._rules.close()

    def capture(self, writer: SparingWriter) -> Snapshot:
        def keeps(value: object, pickled: Pickled) -> bool:
            if not self._keeps_drawn or not _may_be_drawn(value):
                return False
            return pickled.size <= self._largest_drawn or bool(writer.places_of(pickled.parts))

        self._adopt_later_modules()
        return capture(self._baseline, writer, wanted=self._rules.is_state, keeps=keeps)

    def first_digests(self) -> dict[Key, int | None]:
        nodes = self._baseline.nodes.items()
        digests = {
            ((*path, name), False): built.digest for path, node in nodes for name, built in node.items()
        }
        return digests | {(path, True): digest for path, digest in self._baseline.tensors.items()}

    def look(self) -> Look:
        """Return what the attributes are now."""
        nodes = ((path, self._baseline.objects[path]) for path in self._baseline.nodes)
        values = {
            (*path, name): value
            for path, node in nodes
            for name, value in self._rules.attributes_of(node).items()
        }
        return Look(
            values,
            digests_of(
                capture(self._baseline, _Nowhere(), wanted=self._rules.is_state, keeps=lambda *_: False)
            ),
        )

    def changes_since(self, before: Look) -> set[Path]:
        """Return what was set since a look, even to an equal value, or was changed in place."""
        now = self.look()
        keys = before.digests.keys() | now.digests.keys()
        changes = {key[0] for key in keys if before.digests.get(key) != now.digests.get(key)}
        return changes | {
            path for path, value in now.values.items() if before.values.get(path, now) is not value
        }

    def has_replaced_data_of(self, earlier: "TrainingState") -> bool:
        """Tell whether the trainable had arrays or tensors, and has none of those any more."""
        before = earlier._ids_of_own_data()
        return bool(before) and before.isdisjoint(self._ids_of_own_data())

    def go_on_from(self, earlier: "TrainingState", changes: Collection[Path]) -> None:
        """Keep the first values of an actor's earlier trial, apart from some that were set since."""
        old = earlier._baseline
        for path, value in self._baseline.objects.items():
            if len(path) > 1 and old.objects.get(path) is not value:
                continue
            if path in old.tensors and path not in changes:
                self._baseline.tensors[path] = old.tensors[path]
            if path in old.nodes and path in self._baseline.nodes:
                firsts = {
                    name: built for name, built in old.nodes[path].items() if (*path, name) not in changes
                }
                given = {
                    name: built
                    for name, built in self._baseline.nodes[path].items()
                    if (*path, name) in changes
                }
                self._baseline.nodes[path] = firsts | given

    def generator_states(self) -> dict[Path, object]:
        """Return a copy of each generator that the set-up has made."""
        return {path: copy.deepcopy(generator) for path, generator in self._generators.items()}

    def put_generators_back(self, states: Mapping[Path, object]) -> None:
        for path in states.keys() & self._generators.keys():
            generators.copy_state(states[path], self._generators[path])

    def fill(
        self,
        snapshot: Snapshot,
        chunks: Chunks,
        imported: Collection[str],
        is_changed: bool,
        is_users: Callable[[Key, Leaf, int | None], bool] | None = None,
    ) -> Filled:
        """Bring a snapshot back.

        Args:
            is_changed: Whether the config or the code differs, so that a value which is built otherwise wins.
            is_users: Tells by a saved value and the digest of the built one whether the user's own loading
                has set it. None if there is no such loading.
        """
        filled = Filled(lost=self._import(imported))
        wanted = self._wanted(snapshot, is_changed, is_users, filled)
        # A function's baseline follows its loading, so `is_users` has compared the first values already.
        changed = self._roots.keys() if is_changed and self._keeps_drawn else ()
        restorer = Restorer(self._baseline, snapshot, chunks, changed)
        restorer.restore(wanted.__contains__)
        if changed:
            self._scale_rates(snapshot, wanted)
        filled.objects = list(restorer.objects())
        filled.lost += [f"{spelled(path)} ({why})" for path, why in restorer.failures.items()]
        filled.anew = list(map(spelled, restorer.anew))
        return filled

    def _wanted(
        self,
        snapshot: Snapshot,
        is_changed: bool,
        is_users: Callable[[Key, Leaf, int | None], bool] | None,
        filled: Filled,
    ) -> set[Path]:
        digests = self.first_digests()
        differing: dict[Key, Leaf] = {}
        accepted = set[Path]()
        refused = set[Path]()
        for key, leaf in leaves_of(snapshot):
            path = key[0]
            if path[-1] == OWN_STATE:  # what the user has loaded cannot be seen in it
                is_accepted = not is_users or (snapshot.nodes[path[:-1]].is_opaque and not is_changed)
            elif is_users and path not in self._generators and is_users(key, leaf, digests.get(key)):
                is_accepted = False
                refused.add(path)
            elif not leaf.is_unchanged:
                is_accepted = True
            else:
                is_accepted = not is_changed and digests.get(key) == leaf.built
                if not (is_accepted or is_changed):
                    differing[key] = leaf
            if is_accepted:
                accepted.add(path)
        return (accepted | self._drawn_to_put_back(differing, filled)) - refused

    def _drawn_to_put_back(self, differing: Mapping[Key, Leaf], filled: Filled) -> set[Path]:
        """Return the stored ones among the values that the set-up has made otherwise, and name the rest.

        The labels of the first start must not meet other samples, so all data comes back, or none does.
        """
        values = dict(self._first_values())
        named = [key for key in differing if key in values and self._is_worth_naming(key[0], values[key])]
        stored = {key for key, leaf in differing.items() if leaf.form not in ("built", "number", "alias")}
        if any(differing[key].form == "built" for key in named):
            stored.clear()
        filled.otherwise = [spelled(key[0]) for key in named if key not in stored]
        return {path for path, _ in stored}

    def _is_worth_naming(self, path: Path, value: object) -> bool:
        """A text is likely to be a path or a device, and a function's own loading sets its first epoch."""
        if type(value) in (int, float):
            return self._keeps_drawn and not _is_clock_reading(value)
        if (*path, "0") in self._baseline.objects:  # a list of objects, which speak for themselves
            return False
        return _may_be_drawn(value) or sys.getsizeof(value) >= LARGE or _is_table(value)

    def _scale_rates(self, snapshot: Snapshot, wanted: Collection[Path]) -> None:
        """Let a learning rate that the user has changed go on from where its schedule was."""
        for path, node in snapshot.nodes.items():
            group = self._baseline.objects.get(path)
            saved = [node.leaves.get(name) for name in ("lr", "initial_lr")]
            if type(group) is dict and "initial_lr" in group and (*path, "lr") in wanted:
                rate, first = (leaf.content if leaf and leaf.form == "number" else None for leaf in saved)
                if rate is not None and first and first != group["initial_lr"]:
                    group["lr"] = rate * group["initial_lr"] / first

    def _first_values(self) -> Iterator[tuple[Key, object]]:
        for path, node in self._baseline.nodes.items():
            yield from ((((*path, name), False), built.value) for name, built in node.items())
        yield from (((path, True), self._baseline.objects[path]) for path in self._baseline.tensors)

    def _ids_of_own_data(self) -> set[int]:
        values = (
            value for (path, _), value in self._first_values() if path[0] == OWN and VARIABLES not in path
        )
        return {id(value) for value in values if _is_array(value) or _is_table(value)}

    def _find_largest_drawn(self) -> int:
        """Return the size up to which all the arrays and lists that were built fit into their room."""
        firsts = (built for node in self._baseline.nodes.values() for built in node.values())
        sizes = [built.size for built in firsts if isinstance(built.value, numpy.ndarray | list)]
        built_tensors = (
            self._baseline.objects[path] for path, digest in self._baseline.tensors.items() if digest
        )
        sizes += [tensor.nbytes + 256 for tensor in built_tensors if not tensor.requires_grad]
        sizes.sort()
        totals = zip(sizes, itertools.accumulate(sizes), strict=True)
        return next((size - 257 for size, total in totals if total > _ROOM_FOR_DRAWN), _ROOM_FOR_DRAWN)

    def _adopt_modules(self) -> list[str]:
        names = set(sys.modules) - self._seen_modules
        is_first = not self._seen_modules
        self._seen_modules |= names
        found = variables_of_modules(names)
        self._roots |= {MODULE + name: variables for name, variables in found.items()}
        if found or is_first:
            self._baseline.adopt(self._roots)
        return list(found)

    def _adopt_later_modules(self) -> None:
        """Training may have changed them before we saw them, so none of their values counts as the first."""
        names = self._adopt_modules()
        self.imported += names
        roots = {MODULE + name for name in names}
        for path, node in self._baseline.nodes.items() if roots else ():
            if path[0] in roots:
                node.update({name: built._replace(digest=None) for name, built in node.items()})
        self._baseline.tensors.update({path: None for path in self._baseline.tensors if path[0] in roots})

    def _import(self, names: Collection[str]) -> list[str]:
        failures = []
        for name in names:
            try:
                importlib.import_module(name)
            except (Exception, SystemExit) as error:  # it may parse this process's arguments
                failures.append(f"the variables of {name} ({error!r})")
        self._adopt_later_modules()
        return failures


class _Nowhere:
    """A writer for a snapshot of which only the digests are read."""

    def put(self, _: object) -> Any:
        return None


def leaves_of(snapshot: Snapshot) -> Iterator[tuple[Key, Leaf]]:
    for path, node in snapshot.nodes.items():
        yield from ((((*path, name), False), leaf) for name, leaf in node.leaves.items())
    yield from (((path, True), tensor.leaf) for path, tensor in snapshot.tensors.items())


def digests_of(snapshot: Snapshot) -> dict[Key, int | None]:
    return {key: leaf.digest for key, leaf in leaves_of(snapshot)}


def spelled(path: Path) -> str:
    """Return a path as the user would write it."""
    names = path[1:] if path[0] == OWN else (path[0].removeprefix(MODULE), *path[1:])
    return ".".join(name for name in names if name not in (VARIABLES, *internals.TABLES))


def _is_table(value: object) -> bool:
    return type(value).__module__.startswith(("pandas.", "jaxlib."))


def _may_be_drawn(value: object) -> bool:
    return isinstance(value, list) or _is_array(value)


def _is_array(value: object) -> bool:
    return isinstance(value, numpy.ndarray) or tensors.is_tensor(value)


def _is_clock_reading(value: Any) -> bool:
    return type(value) is float and any(0 <= clock() - value <= _LONGEST_SET_UP_S for clock in _CLOCKS)
