"""Build import specs that run recorded modules, and that look like the specs of the files on disk."""

import linecache
import os
import pkgutil
import posixpath
import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import decode_source, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from tune_resume._code.tree import Tree


class RecordedLoader(SourceFileLoader):
    """Runs the recorded version of an edited file under the original's name."""

    def __init__(self, name: str, original: str, recorded: Path) -> None:
        super().__init__(name, original)
        self.recorded = recorded

    def get_data(self, path: str) -> bytes:
        return self.recorded.read_bytes() if path == self.path else Path(path).read_bytes()

    def get_code(self, fullname: str | None) -> CodeType:
        """Compile the recorded file. The bytecode cache is skipped, as it belongs to the edited one."""
        data = self.recorded.read_bytes()
        # Tracebacks and `inspect` look here first, and never drop an entry that has no time.
        linecache.cache[self.path] = len(data), None, decode_source(data).splitlines(True), self.path
        return compile(data, self.path, "exec", dont_inherit=True)


def file_spec(tree: Tree, module: str, name: str) -> ModuleSpec | None:
    """Return the spec of a module or a package whose recorded file is `name`."""
    folder, file = posixpath.split(name)
    path = os.path.join(tree.shown(folder or "."), file)
    loader = None
    if path == tree.original(name) and not tree.is_intact(name):
        if file.endswith(".py"):
            loader = RecordedLoader(module, path, tree.copy() / name)
        else:
            path = str(tree.copy() / name)
    return spec_from_file_location(module, path, loader=loader)


def namespace_spec(tree: Tree, module: str, places: list[str], path: list[str]) -> ModuleSpec | None:
    """Return Python's own namespace spec, which `importlib.resources` needs, with any installed portions."""
    parents = list(dict.fromkeys(os.path.dirname(tree.shown(place)) for place in places))
    if not all(posixpath.basename(place) == module.rpartition(".")[2] for place in places):
        spec = ModuleSpec(module, None, is_package=True)
        spec.submodule_search_locations = [tree.shown(place) for place in places]
        return spec
    others = [entry for entry in path if tree.name_of(entry) not in tree.folders]
    whole = PathFinder.find_spec(module, parents + others)
    return whole if whole and not whole.loader else PathFinder.find_spec(module, parents)


def _modules_in(folder: str | Path) -> dict[str, bool]:
    """Return the names of a folder's modules, and whether each is a package."""
    return {module.name: module.ispkg for module in pkgutil.iter_modules([str(folder)])}


class RecordedListing:
    """Makes `pkgutil` list a package's folder with the modules that it had when it was recorded."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self._tree = tree
        self._folder = folder
        sys.path_importer_cache.pop(tree.original(folder), None)
        self._on_disk = pkgutil.get_importer(tree.original(folder))

    @staticmethod
    def is_needed(tree: Tree, folder: str) -> bool:
        """Tell whether code sees the original folder, and that has gained or lost modules."""
        original = tree.original(folder)
        if tree.shown(folder) != original:
            return False
        return _modules_in(original).keys() != _modules_in(tree.copy() / folder).keys()

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        if name := self._tree.module_file(f"{self._folder}/{fullname.rpartition('.')[2]}"):
            return file_spec(self._tree, fullname, name)
        return self._on_disk.find_spec(fullname, target) if self._on_disk else None

    def invalidate_caches(self) -> None:
        if invalidate := getattr(self._on_disk, "invalidate_caches", None):
            invalidate()

    def iter_modules(self, prefix: str = "") -> Iterator[tuple[str, bool]]:
        found = _modules_in(self._tree.copy() / self._folder)
        on_disk = pkgutil.iter_importer_modules(self._on_disk)  # type: ignore[attr-defined]
        found |= {name: is_package for name, is_package in on_disk if self._was_left_out(name)}
        return ((prefix + name, found[name]) for name in sorted(found))

    def _was_left_out(self, module: str) -> bool:
        left_out = self._tree.source.left_out
        place = f"{self._folder}/{module}"
        return left_out is None or any(name == place or name.startswith(f"{place}.") for name in left_out)
