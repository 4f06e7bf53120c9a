"""The import hooks that load the user's modules from recorded source.

A *place* is a module's path within the source, without a suffix, such as "app/models".
"""

import contextlib
import itertools
import os
import pkgutil
import posixpath
import sys
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from tune_resume._code import specs
from tune_resume._code.modules import NEVER_RECORDED, loaded, top_level
from tune_resume._code.tree import Tree
from tune_resume._common.containment import contained
from tune_resume._common.users_code import attributes_of, file_of


class _Candidate(NamedTuple):
    """A location in which a module may be found."""

    entry: str | None  # of the import path; None if only the record says so
    place: str | None  # in the record; None if the entry is not a recorded folder


class Finder:
    """Imports the recorded version of each module, wherever the process would have found another."""

    def __init__(self, trees: Sequence[Tree], usual_path: Collection[str] | None = None) -> None:
        # For each top-level module, the first tree that has it.
        self.trees = {name: tree for tree in reversed(trees) for name in tree.source.modules}
        # `sys.path` before the user's code runs. What that code puts in front of it, as `torch.hub` does,
        # comes first, as it did at the launch.
        self.usual_path = usual_path
        self._all = trees
        self._namesakes: set[str] = set()  # modules that only share a name with recorded ones
        self._listed: list[str] = []  # folders that have a `RecordedListing`
        self._search = threading.local()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        trees = [tree for tree in self._all if name.rpartition(".")[2] in tree.stems]
        if not trees or name in sys.builtin_module_names or top_level(name) in NEVER_RECORDED:
            return None
        if getattr(self._search, "is_on", False):  # fetching the copy imports modules too
            return None
        self._search.is_on = True
        try:
            for tree in trees:
                if spec := self._find_in(tree, name, path):
                    return spec
            return None
        finally:
            self._search.is_on = False

    def find_distributions(self, context: object = None) -> Iterable[object]:
        """Give `importlib.metadata` the recorded metadata of editable installs."""
        if not any(tree.source.distributions for tree in self._all):
            return ()
        from tune_resume._code.distributions import recorded_distributions  # slow to import

        return recorded_distributions(self._all, getattr(context, "name", None))

    def invalidate_caches(self) -> None:
        """Do nothing. `importlib.metadata` calls this on whatever finds distributions."""

    def imported(self) -> dict[str, ModuleType]:
        """Return the modules in `sys.modules` that have recorded names, in whatever version."""
        return {name: module for name, module in loaded().items() if top_level(name) in self.trees}

    def conflicts(self) -> bool:
        """Tell whether this process has imported another version of any of the modules."""
        return not all(
            holds(self.trees[top_level(name)], name, module) for name, module in self.imported().items()
        )

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            for folder in self._listed:
                sys.path_importer_cache.pop(folder, None)

    def _find_in(self, tree: Tree, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        entries = [entry for entry in (sys.path if path is None else path) if isinstance(entry, str)]
        candidates = self._candidates(tree, name, entries)
        if not any(place in tree.folders or tree.module_file(place) for _, place in candidates if place):
            return None

        portions = []  # of a namespace package
        is_settled = False  # once the record says that it was one, no later module takes its name
        for entry, place in candidates:
            if place and (file := tree.module_file(place)):
                if file.startswith(f"{place}/"):
                    self._list_as_recorded(tree, place)
                return specs.file_spec(tree, name, file)
            if not is_settled and entry is not None and _has_module(entry, name):
                self._namesakes.add(name)
                return None
            if place and place in tree.folders:
                portions.append(place)
                is_settled |= entry is None

        for place in portions:
            self._list_as_recorded(tree, place)
        return specs.namespace_spec(tree, name, portions, entries)

    def _candidates(self, tree: Tree, name: str, entries: list[str]) -> list[_Candidate]:
        """Return the import path, with the places that the launch imported the module from put into it."""
        top = top_level(name)
        tail = name.rpartition(".")[2]
        on_path = []
        for entry in entries:
            folder = tree.name_of(entry)
            place = posixpath.normpath(f"{folder}/{tail}") if folder in tree.folders else None
            on_path.append(_Candidate(entry, place))

        if top == name:
            self._namesakes.discard(name)
            usual = entries if self.usual_path is None else self.usual_path
            first = list(itertools.takewhile(lambda candidate: candidate.entry not in usual, on_path))
        else:  # the parent may have come from a project that has moved
            first = list(itertools.takewhile(lambda candidate: candidate.place, on_path))
        places = tree.places_of(name) if self.trees.get(top) is tree and top not in self._namesakes else []
        return [*first, *(_Candidate(None, place) for place in places), *on_path[len(first) :]]

    def _list_as_recorded(self, tree: Tree, folder: str) -> None:
        if specs.RecordedListing.is_needed(tree, folder):
            original = tree.original(folder)
            self._listed.append(original)
            sys.path_importer_cache[original] = specs.RecordedListing(tree, folder)


class LaunchFinder(Finder):
    """Serves a launch. It leaves imports to Python, unless a recorded file was edited or is absent."""

    def __init__(self, tree: Tree, on_recorded_import: Callable[[], None]) -> None:
        super().__init__([tree], usual_path=())  # so the whole import path comes before the record
        self._on_recorded_import = on_recorded_import

    def _find_in(self, tree: Tree, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        with contained("Workers import the project as it is on their disks, and not as it was recorded"):
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            plain = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
            file = tree.name_of(plain.origin) if plain and plain.has_location and plain.origin else None
            if plain and file not in tree.source.files:
                if plain.origin:
                    self._namesakes.add(name)
                return None
            if file and tree.is_intact(file):
                return None

            if spec := super()._find_in(tree, name, path):
                self._on_recorded_import()
                return spec
        return None

    def _list_as_recorded(self, tree: Tree, folder: str) -> None:
        """Do nothing, as a launch lists a package's modules as they are on disk."""


def _has_module(entry: str, name: str) -> bool:
    finder = pkgutil.get_importer(entry or os.getcwd())
    return bool(finder and getattr(finder.find_spec(name), "loader", None))


def holds(tree: Tree, name: str, module: ModuleType) -> bool:
    """Tell whether an imported module is the version that the tree has recorded."""
    loader = attributes_of(module).get("__loader__")
    file = loader.recorded if type(loader) is specs.RecordedLoader else file_of(module)
    recorded = filter(None, map(tree.module_file, tree.places_of(name)))
    return file is None or any(tree.source.matches(version, Path(file)) for version in recorded)


# Importing a module twice repeats its side effects, so the process keeps each version's modules for reuse.
_set_aside: dict[Hashable, dict[str, ModuleType]] = {}


@contextlib.contextmanager
def importing_from(trees: Sequence[Tree]) -> Iterator[Finder]:
    """Import from the trees during the block. Other versions of their modules are set aside meanwhile."""
    finder = Finder(trees, set(sys.path))
    key = _key(trees)
    before = finder.imported()
    is_swapped = not before or finder.conflicts()
    if is_swapped:
        _swap_modules(before, _set_aside.get(key, {}))
    try:
        with finder.installed():
            yield finder
    finally:
        if is_swapped:
            _set_aside[key] = finder.imported()
        _swap_modules(finder.imported(), before)


class _LastResort(Finder):
    """A finder that serves only the packages that were recorded by name."""

    def _find_in(self, tree: Tree, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        return super()._find_in(tree, name, path) if top_level(name) in self.trees else None


def keep_as_last_resort(trees: Sequence[Tree]) -> None:
    """Let loaded objects import recorded modules later on, unless this process has its own of that name."""
    finder = _LastResort(trees)
    finder.trees = {
        name: tree for name, tree in finder.trees.items() if name not in sys.modules and not find_spec(name)
    }
    if finder.trees:
        for name, module in _set_aside.get(_key(trees), {}).items():
            if top_level(name) in finder.trees:
                sys.modules[name] = module
        sys.meta_path.append(finder)


def _key(trees: Sequence[Tree]) -> Hashable:
    return tuple((tree.digest, tree.at_origin) for tree in trees)


def _swap_modules(old: dict[str, ModuleType], new: dict[str, ModuleType]) -> None:
    for name in old:
        del sys.modules[name]
    sys.modules.update(new)
