"""Import the user's modules from recorded source, whatever `sys.path` says."""

from __future__ import annotations

import contextlib
import filecmp
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

from tune_resume._record.blobs import Blobs
from tune_resume._record.source import Source
from tune_resume._worker.cache import cached


@dataclass(frozen=True)
class Tree:
    """Recorded source, unpacked on this machine."""

    digest: str
    source: Source
    folder: Path
    # Whether `__file__` names the original, where it exists. Not if recorded data has changed there.
    at_origin: bool

    @classmethod
    def unpack(cls, digest: str, blobs: Callable[[], Blobs], at_origin: bool) -> Tree:
        def fill(folder: Path) -> None:
            source = Source.read(digest, blobs())
            source.unpack(blobs(), folder / "parent" / "project")
            (folder / "index.json").write_bytes(source.to_json())

        home = cached("source", digest, fill)
        tree = cls(
            digest, Source.from_json((home / "index.json").read_bytes()), home / "parent/project", at_origin
        )
        if not at_origin and os.path.isdir(tree.source.origin):
            tree._link_unrecorded()
        return tree

    def original(self, path: str) -> str | None:
        if not self.at_origin or not Path(path).is_relative_to(self.folder):
            return None
        original = os.path.join(self.source.origin, os.path.relpath(path, self.folder))
        return original if os.path.exists(original) else None

    def same_original(self, path: str) -> str | None:
        original = self.original(path)
        return original if original and filecmp.cmp(original, path, shallow=False) else None

    def holds(self, name: str, module: ModuleType) -> bool:
        """Whether an imported module is the recorded version."""
        loader = getattr(module, "__loader__", None)
        file = loader.recorded if isinstance(loader, _Loader) else getattr(module, "__file__", None)
        if not isinstance(file, str):
            return True
        depth = name.count(".") + 1 + Path(file).name.startswith("__init__.")
        roots = self.source.modules[name.partition(".")[0]]
        names = (Path(root, *Path(file).parts[-depth:]).as_posix() for root in roots)
        return any(n in self.source.files and self.source.matches(n, Path(file)) for n in names)

    def _link_unrecorded(self) -> None:
        """Code finds unrecorded data through `__file__`, so show it what lies beside the originals."""
        origin = Path(self.source.origin)
        recorded = {parent for name in self.source.files for parent in Path(name).parents}
        pairs = [(origin / folder, self.folder / folder) for folder in recorded]
        for theirs, ours in [*pairs, (origin.parent, self.folder.parent)]:
            with contextlib.suppress(OSError):  # Windows may forbid links, and workers race to make them
                for name in set(os.listdir(theirs)) - set(os.listdir(ours)) - {"__pycache__"}:
                    with contextlib.suppress(FileExistsError):
                        (ours / name).symlink_to(theirs / name)


class _Loader(SourceFileLoader):
    """Runs the recorded file under the original's name."""

    def __init__(self, name: str, original: str, recorded: str) -> None:
        super().__init__(name, original)
        self.recorded = recorded

    def get_code(self, fullname: str | None) -> CodeType | None:
        return SourceFileLoader(self.name, self.recorded).get_code(self.name)


class Finder:
    def __init__(self, trees: Sequence[Tree]) -> None:
        self.trees = {name: tree for tree in reversed(trees) for name in tree.source.modules}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        top = name.partition(".")[0]
        tree = self.trees.get(top)
        if tree is None:
            return None
        # The parent may have been imported from the project, when it is the same as the recorded one.
        recorded = [
            str(tree.folder.joinpath(root, *name.split(".")[:-1])) for root in tree.source.modules[top]
        ]
        spec = PathFinder.find_spec(name, recorded)
        if spec is None:
            return None
        if isinstance(spec.loader, ExtensionFileLoader) and (same := tree.same_original(spec.loader.path)):
            return spec_from_file_location(name, same)  # it finds its libraries relative to itself
        if spec.submodule_search_locations is not None:
            places = list(spec.submodule_search_locations if spec.loader else _portions(name, recorded))
            places += filter(None, map(tree.original, places[:]))
            if not spec.loader:  # other parts of a namespace package may be installed
                places += _portions(name, sys.path if path is None else path)
            spec.submodule_search_locations = list(dict.fromkeys(places))
        if isinstance(spec.loader, SourceFileLoader) and (original := tree.original(spec.loader.path)):
            spec.loader, spec.origin = _Loader(name, original, spec.loader.path), original
        return spec

    def imported(self) -> dict[str, ModuleType]:
        return {n: module for n, module in list(sys.modules.items()) if n.partition(".")[0] in self.trees}

    def conflicts(self) -> bool:
        """Whether this process has imported another version of any of the modules."""
        return not all(self.trees[n.partition(".")[0]].holds(n, m) for n, m in self.imported().items())


def _portions(name: str, folders: Sequence[str]) -> list[str]:
    return list(filter(os.path.isdir, (os.path.join(f, name.rpartition(".")[2]) for f in folders)))


# Importing a module twice repeats its side effects, so each version's modules are kept for its next turn.
_resting: dict[tuple[str, ...], dict[str, ModuleType]] = {}


@contextlib.contextmanager
def importing_from(trees: Sequence[Tree]) -> Iterator[None]:
    """Meanwhile, other versions of the modules step aside."""
    finder, key = Finder(trees), _key(trees)
    before = finder.imported()
    shared = {} if finder.conflicts() else before
    if not shared:
        _replace(before, _resting.get(key, {}))
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        if not shared:
            _resting[key] = finder.imported()
        _replace(finder.imported(), before)


def keep_as_last_resort(trees: Sequence[Tree]) -> None:
    """Objects from recorded modules may import more later. Names that this process has stay its own."""
    finder = Finder(trees)
    finder.trees = {
        name: t for name, t in finder.trees.items() if name not in sys.modules and not find_spec(name)
    }
    if finder.trees:
        resting = _resting.get(_key(trees), {})
        sys.modules.update({name: m for name, m in resting.items() if name.partition(".")[0] in finder.trees})
        sys.meta_path.append(finder)


def _key(trees: Sequence[Tree]) -> tuple[str, ...]:
    return tuple(f"{tree.folder}{tree.at_origin}" for tree in trees)


def _replace(old: dict[str, ModuleType], new: dict[str, ModuleType]) -> None:
    for name in old:
        del sys.modules[name]
    sys.modules.update(new)
