"""Decide which of a trainable's objects are stored, and which of the stored ones a resume fills.

The baseline is taken as the loop starts. What training changes afterwards is stored. What the set-up has made
is left to the set-up, apart from small arrays and lists, which it may have drawn at random.
"""

import copy
import importlib
import sys
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy

from tune_resume._common import generators
from tune_resume._state import tensors
from tune_resume._state.baseline import VARIABLES, Baseline, Built
from tune_resume._state.chunks import LARGE, Chunks
from tune_resume._state.in_files import DeduplicatingWriter
from tune_resume._state.kinds import Path
from tune_resume._state.pickling import Pickled
from tune_resume._state.restoring import Restorer
from tune_resume._state.snapshot import OWN_STATE, Snapshot, capture
from tune_resume._state.variables import variables_of_modules
from tune_resume._trainables import internals
from tune_resume._trainables.rules import TrainingRules, is_state
from tune_resume._trainables.saving import OWN, IsLoaded, Key, digests_of, leaves_of

_MODULE = "module "  # begins the name of a root with the variables of one of the project's modules

# Bytes, for all the values that training never changes. A split fits, and a data set does not.
_ROOM_FOR_DRAWN = 512 << 10
_CLOCKS = (time.time, time.monotonic, time.perf_counter)
_LONGEST_SET_UP_S = 86_400


class Observation(NamedTuple):
    """The attributes at one moment, and their digests."""

    values: dict[Path, object]
    digests: dict[Key, int | None]


@dataclass
class FillReport:
    """The objects that a fill has loaded, and the names of the values that have not come back."""

    objects: list[object] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    anew: list[str] = field(default_factory=list)  # because the config or the code has changed
    differing: list[str] = field(default_factory=list)  # because the set-up has made them otherwise


class TrainingState:
    """The baseline of some roots and of the project's modules.

    Args:
        owns_checkpoint: Whether we write the checkpoints, and not the user.
        stores_drawn: Whether to store small arrays and lists that training has not changed, to put them
            back. That would be wrong where the set-up may have made them from the checkpoint.
    """

    def __init__(self, roots: Mapping[str, object], owns_checkpoint: bool, stores_drawn: bool) -> None:
        self.imported: list[str] = []  # the project's modules that came after the baseline
        self._stores_drawn = stores_drawn
        self._rules = TrainingRules(owns_checkpoint)
        self._baseline = Baseline(self._rules)
        self._roots = dict(roots)
        self._seen_modules: set[str] = set()
        self._adopt_modules()

        firsts = self._first_values()
        self._largest_drawn = _largest_drawn_among(firsts)
        self._generators = {
            path: built.value for (path, _), built in firsts.items() if generators.is_generator(built.value)
        }

    def close(self) -> None:
        self._rules.close()

    def capture(self, writer: DeduplicatingWriter) -> Snapshot:
        def keeps(value: object, pickled: Pickled) -> bool:
            if not self._stores_drawn or not _may_be_drawn(value):
                return False
            return pickled.size <= self._largest_drawn or bool(writer.places_of(pickled.parts))

        self._adopt_later_modules()
        return capture(self._baseline, writer, wanted=is_state, keeps=keeps)

    def observe(self) -> Observation:
        """Return what the attributes are now, for `changes_since`."""
        values = {}
        for path in self._baseline.nodes:
            for name, value in self._baseline.attributes_at(path).items():
                values[(*path, name)] = value
        snapshot = capture(self._baseline, _NullWriter(), wanted=is_state, keeps=lambda *_: False)
        return Observation(values, digests_of(snapshot))

    def changes_since(self, before: Observation) -> set[Path]:
        """Return the paths that were changed in place since then, or were set, even to an equal value."""
        now = self.observe()
        keys = before.digests.keys() | now.digests.keys()
        changes = {key[0] for key in keys if before.digests.get(key) != now.digests.get(key)}
        for path, value in now.values.items():
            if path not in before.values or before.values[path] is not value:
                changes.add(path)
        return changes

    def has_replaced_data_of(self, earlier: "TrainingState") -> bool:
        """Tell whether the trainable had arrays or tensors, and has none of those any more."""
        before = earlier._ids_of_own_data()
        return bool(before) and before.isdisjoint(self._ids_of_own_data())

    def inherit_first_values(self, earlier: "TrainingState", changes: Collection[Path]) -> None:
        """Keep the first values of an actor's earlier trial, except at the paths that have changed since."""
        old = earlier._baseline
        new = self._baseline
        for path, value in new.objects.items():
            if len(path) > 1 and old.objects.get(path) is not value:
                continue
            if path in old.tensors and path not in changes:
                new.tensors[path] = old.tensors[path]
            if path in old.nodes and path in new.nodes:
                kept = {
                    name: built for name, built in old.nodes[path].items() if (*path, name) not in changes
                }
                reset = {name: built for name, built in new.nodes[path].items() if (*path, name) in changes}
                new.nodes[path] = kept | reset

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
        is_loaded: IsLoaded | None = None,
    ) -> FillReport:
        """Restore a snapshot.

        Args:
            imported: The project's modules that training had imported.
            is_changed: Whether the config or the code differs, so that a value which is built otherwise wins.
            is_loaded: None if the user's code loads nothing.
        """
        report = FillReport(lost=self._import(imported))
        wanted = self._wanted(snapshot, is_changed, is_loaded, report)
        # A function's baseline follows its loading, so `is_loaded` has compared the first values already.
        changed = self._roots.keys() if is_changed and self._stores_drawn else ()
        restorer = Restorer(self._baseline, snapshot, chunks, changed)
        restorer.restore(wanted.__contains__)
        if changed:
            self._scale_rates(snapshot, wanted)

        report.objects += restorer.objects()
        report.lost += [f"{display_name(path)} ({why})" for path, why in restorer.failures.items()]
        report.anew += map(display_name, restorer.anew)
        return report

    def _wanted(
        self, snapshot: Snapshot, is_changed: bool, is_loaded: IsLoaded | None, report: FillReport
    ) -> set[Path]:
        """Return the paths to restore."""
        firsts = self._first_values()
        accepted = set()
        refused = set()
        differing = {}  # unchanged by training, and built otherwise this time
        for key, leaf in leaves_of(snapshot):
            path = key[0]
            digest = firsts[key].digest if key in firsts else None
            if path[-1] == OWN_STATE:  # what the user has loaded cannot be seen in it
                if not is_loaded or (snapshot.nodes[path[:-1]].is_opaque and not is_changed):
                    accepted.add(path)
            elif is_loaded and path not in self._generators and is_loaded(key, leaf, digest):
                refused.add(path)
            elif not leaf.is_unchanged or (not is_changed and digest == leaf.built):
                accepted.add(path)
            elif not is_changed:
                differing[key] = leaf

        # Those of the differing values that are stored are put back, and the others are named. But the labels
        # of the first start must not meet other samples, so either all data comes back or none does.
        named = [
            key for key in differing if key in firsts and self._is_worth_naming(key[0], firsts[key].value)
        ]
        stored = {key for key, leaf in differing.items() if leaf.form not in ("built", "number", "alias")}
        if any(differing[key].form == "built" for key in named):
            stored.clear()
        report.differing = [display_name(key[0]) for key in named if key not in stored]
        accepted.update(path for path, _ in stored)
        return accepted - refused

    def _is_worth_naming(self, path: Path, value: object) -> bool:
        """A text is likely to be a path or a device, and a function's own loading sets its first epoch."""
        if type(value) in (int, float):
            return self._stores_drawn and not _is_clock_reading(value)
        if (*path, "0") in self._baseline.objects:  # a list of objects, which are named on their own
            return False
        return _may_be_drawn(value) or sys.getsizeof(value) >= LARGE or _is_table(value)

    def _scale_rates(self, snapshot: Snapshot, wanted: Collection[Path]) -> None:
        """Let a learning rate that the user has changed go on from where its schedule was."""
        for path, node in snapshot.nodes.items():
            group = self._baseline.objects.get(path)
            if type(group) is dict and "initial_lr" in group and (*path, "lr") in wanted:
                saved = {name: leaf.content for name, leaf in node.leaves.items() if leaf.form == "number"}
                rate = saved.get("lr")
                first = saved.get("initial_lr")
                if rate is not None and first and first != group["initial_lr"]:
                    group["lr"] = rate * group["initial_lr"] / first

    def _first_values(self) -> dict[Key, Built]:
        """Return every attribute and tensor of the baseline."""
        firsts = {}
        for path, node in self._baseline.nodes.items():
            for name, built in node.items():
                firsts[(*path, name), False] = built
        for path, digest in self._baseline.tensors.items():
            firsts[path, True] = Built(self._baseline.objects[path], digest, 0)
        return firsts

    def _ids_of_own_data(self) -> set[int]:
        ids = set()
        for (path, _), (value, _, _) in self._first_values().items():
            if path[0] == OWN and VARIABLES not in path and (_is_array(value) or _is_table(value)):
                ids.add(id(value))
        return ids

    def _adopt_modules(self) -> list[str]:
        """Add the project's newly imported modules to the roots, and return their names."""
        names = set(sys.modules) - self._seen_modules
        is_first = not self._seen_modules
        self._seen_modules |= names
        found = variables_of_modules(names)
        self._roots |= {_MODULE + name: variables for name, variables in found.items()}
        if found or is_first:
            self._baseline.adopt(self._roots)
        return list(found)

    def _adopt_later_modules(self) -> None:
        """Training may have changed such a module before we saw it, so none of its values counts as first."""
        names = self._adopt_modules()
        if not names:
            return
        self.imported += names
        roots = {_MODULE + name for name in names}
        for path, node in self._baseline.nodes.items():
            if path[0] in roots:
                node.update({name: built._replace(digest=None) for name, built in node.items()})
        self._baseline.tensors.update({path: None for path in self._baseline.tensors if path[0] in roots})

    def _import(self, names: Collection[str]) -> list[str]:
        """Import modules, and return a phrase for each that fails."""
        failures = []
        for name in names:
            try:
                importlib.import_module(name)
            except (Exception, SystemExit) as error:  # it may parse this process's arguments
                failures.append(f"the variables of {name} ({error!r})")
        self._adopt_later_modules()
        return failures


class _NullWriter:
    """A writer for a snapshot of which only the digests are read."""

    def put(self, _: object) -> Any:
        return None


def _largest_drawn_among(firsts: Mapping[Key, Built]) -> int:
    """Return the size up to which all the arrays, lists and constant tensors fit into `_ROOM_FOR_DRAWN`."""
    sizes = []
    for (_, is_tensor), (value, digest, size) in firsts.items():
        if isinstance(value, numpy.ndarray | list):
            sizes.append(size)
        elif is_tensor and digest and not value.requires_grad:
            sizes.append(value.nbytes + 256)  # with room for its pickle

    total = 0
    for size in sorted(sizes):
        total += size
        if total > _ROOM_FOR_DRAWN:
            return size - 257
    return _ROOM_FOR_DRAWN


def display_name(path: Path) -> str:
    """Return a path as the user would write it."""
    names = path[1:] if path[0] == OWN else (path[0].removeprefix(_MODULE), *path[1:])
    return ".".join(name for name in names if name not in (VARIABLES, *internals.TABLES))


def _is_table(value: object) -> bool:
    return type(value).__module__.startswith(("pandas.", "jaxlib."))


def _may_be_drawn(value: object) -> bool:
    return isinstance(value, list) or _is_array(value)


def _is_array(value: object) -> bool:
    return isinstance(value, numpy.ndarray) or tensors.is_tensor(value)


def _is_clock_reading(value: Any) -> bool:
    """Tell whether a number looks like the time at which the set-up began."""
    return type(value) is float and any(0 <= clock() - value <= _LONGEST_SET_UP_S for clock in _CLOCKS)
