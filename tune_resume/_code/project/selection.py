"""Decide which files under a folder belong in the record, and note why the others do not."""

import enum
import fnmatch
import functools
import os
import statistics
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pathspec import GitIgnoreSpec

from tune_resume._code.project.ignores import Checkout, Ignores
from tune_resume._record.source import Reason, is_code
from tune_resume._secrets.finding import has_key
from tune_resume._secrets.recognition import is_secret_file

MOST_DATA_FILES = 2000  # more than this under one folder are a data set
_MOST_SEARCHED = 10 * MOST_DATA_FILES  # entries without any code, before a folder is given up
_FEW = 100  # fewer files than this beside the code are not taken for part of a data set
_BY_PRODUCTS = GitIgnoreSpec.from_lines(
    """
    .*/ *.egg-info/ node_modules/ ray_results/ wandb/ mlruns/ mlartifacts/ mlflow.db lightning_logs/
    *.log nohup.out slurm-*.out slurm-*.err events.out.tfevents.* .DS_Store *.sw[op]
    """.split()  # noqa: SIM905
)
# A folder that holds one of these is an environment or an experiment's results.
_FOREIGN_MARKERS = {"pyvenv.cfg", "conda-meta", "tuner.pkl", ".validate_storage_marker"}
_FOREIGN_NAMES = {".git", "site-packages", "dist-packages", "__pycache__"}
_READ_BY_OTHERS = 0o044

Files = dict[Path, int]  # with their sizes
_Entry = os.DirEntry[str]


class Depth(enum.Enum):
    """How much of a folder belongs to the project."""

    EVERYTHING = enum.auto()  # the script's own folder, and packages
    CODE = enum.auto()  # an import path: code at any depth, and data inside packages
    PACKAGES = enum.auto()  # a shared folder, such as the home: top-level modules and packages
    TRACKED = enum.auto()  # what git tracks
    NAMED = enum.auto()  # only what `include` names


@dataclass(frozen=True)
class _Walk:
    """What a walk knows as it enters a folder."""

    depth: Depth
    ignores: Ignores
    real_paths: tuple[str, ...]  # of this folder and those that led to it
    code_readers: int  # the permissions with which others can read the nearest code
    reach: int = _READ_BY_OTHERS  # those that the folders below that code leave them
    is_linked: bool = False


class Selection:
    """Walks the project's folders, and notes in `left_out` what it passes over."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self.left_out: dict[Path, Reason] = {}
        self._include = GitIgnoreSpec.from_lines(include)
        self._exclude = GitIgnoreSpec.from_lines(exclude)
        self._last_parts = [pattern.rstrip("/ ").rpartition("/")[2] for pattern in include]
        self._bases: set[str] = set()
        self._entries_seen = 0
        self._ask_git = functools.cache(Checkout.ask)

    def under(self, root: Path, depth: Depth, only: str | None = None) -> Files:
        """Return the files to record under `root`, or under its one entry named `only`."""
        top = top_of(root)
        self._bases |= {os.path.join(root, ""), os.path.join(top, "")}
        readers = root.stat().st_mode & _READ_BY_OTHERS
        walk = _Walk(depth, Ignores.above(root, top, self._ask_git), (os.path.realpath(root),), readers)
        return self._walk(str(root), walk, only)

    def around(self, script_folder: Path) -> Files:
        """Return the project's other files: what git tracks in a small checkout, and what is included."""
        top = top_of(script_folder)
        if top == script_folder:
            return {}
        checkout = self._ask_git(str(top))
        if checkout is not None and checkout.file_count <= MOST_DATA_FILES:
            return self.under(top, Depth.TRACKED)
        self.left_out = {Path(entry): Reason.OUTSIDE for entry in _entries(str(top))} | self.left_out
        return self.under(top, Depth.NAMED) if self._include.patterns else {}

    def imported(self, modules: Iterable[Path], roots: Collection[Path]) -> Files:
        """Return the files of imported modules. Git's ignoring one counts only if it holds a key."""
        files = {}
        for path in modules:
            if self._matches(self._exclude, str(path)):
                self.left_out[path] = Reason.EXCLUDED
            elif self._is_ignored(path) and not self._is_named(str(path)) and has_key(path):
                self.left_out[path] = Reason.IGNORED_KEY
            elif self.left_out.get(path) is not Reason.PRIVATE and any(map(path.is_relative_to, roots)):
                files[path] = path.stat().st_size
        return files

    def _is_ignored(self, path: Path) -> bool:
        reasons = (self.left_out.get(place) for place in (path, *path.parents))
        return any(reason in (Reason.IGNORED, Reason.SECRET) for reason in reasons)

    def _walk(self, folder: str, walk: _Walk, only: str | None = None) -> Files:
        entries = _entries(folder)
        is_root = len(walk.real_paths) == 1
        if not is_root and any(entry.name in _FOREIGN_MARKERS for entry in entries):
            self.left_out[Path(folder)] = Reason.FOREIGN
            return {}

        inside = _inside(folder, entries, walk)
        seen_before = self._entries_seen
        # A folder without code can be given up as a whole, which spares walking millions of images.
        may_be_data = not is_root and inside.depth is not Depth.NAMED and not any(map(is_code, entries))
        found: Files = {}
        for entry in entries:
            if only not in (None, entry.name) or entry.name in _FOREIGN_NAMES:
                continue
            self._entries_seen += 1
            more = self._folder(entry, inside) if os.path.isdir(entry) else self._file(entry, inside)
            found |= more
            may_be_data = may_be_data and not any(map(is_code, more))
            searched = self._entries_seen - seen_before
            if may_be_data and (len(found) > MOST_DATA_FILES or searched > _MOST_SEARCHED):
                return self._skip_data_set(folder, inside, found)
        return self._without_data_sets(Path(folder), found)

    def _folder(self, entry: _Entry, walk: _Walk) -> Files:
        path = f"{entry.path}/"
        is_link = entry.is_symlink()
        real = os.path.realpath(entry) if is_link else os.path.join(walk.real_paths[-1], entry.name)
        if is_link and any(Path(above).is_relative_to(real) for above in walk.real_paths):
            return {}  # it leads back to where the walk has been
        if self._matches(self._exclude, path):
            self.left_out[Path(path)] = Reason.EXCLUDED
            return {}

        depth = self._depth_of(entry, walk)
        if isinstance(depth, Reason):
            self.left_out.setdefault(Path(path), depth)
            depth = Depth.NAMED
        if depth is Depth.NAMED and not self._include.patterns:
            return {}

        # A folder's permission to be entered is what lets others read the files in it.
        reach = _READ_BY_OTHERS if self._is_named(path) else walk.reach & entry.stat().st_mode << 2
        inner = _Walk(depth, walk.ignores, (*walk.real_paths, real), walk.code_readers, reach, is_link)
        return self._walk(entry.path, inner)

    def _depth_of(self, folder: _Entry, walk: _Walk) -> Depth | Reason:
        """Return how much of a subfolder belongs to the project, or why it is left out."""
        path = f"{folder.path}/"
        is_package = os.path.exists(f"{path}__init__.py")
        is_tracked = walk.ignores.is_tracked(path)
        if walk.depth is Depth.NAMED or (walk.depth is Depth.PACKAGES and not is_package):
            return Depth.NAMED
        if not is_package and is_secret_file(folder.name) and not self._is_named(path):
            return Reason.SECRET
        if walk.ignores.is_ignored(path, folder.is_symlink()):
            return Reason.IGNORED
        if _BY_PRODUCTS.match_file(f"{folder.name}/"):
            return Depth.TRACKED if is_tracked else Reason.BY_PRODUCT
        if walk.depth is Depth.TRACKED and not is_tracked:
            return Reason.OUTSIDE
        if walk.depth is Depth.TRACKED and folder.is_symlink():  # git tracks the link, and not what is in it
            return Depth.EVERYTHING
        return walk.depth

    def _file(self, entry: _Entry, walk: _Walk) -> Files:
        is_included = self._matches(self._include, entry.path)
        takes_data = walk.depth in (Depth.EVERYTHING, Depth.TRACKED)
        is_wanted = takes_data or (walk.depth is not Depth.NAMED and is_code(entry))
        if not (is_included or is_wanted) or not os.path.isfile(entry):
            return {}

        reason = self._why_withheld(entry, walk)
        if not reason and not is_included:
            reason = _why_unwanted(entry, walk)
        if reason:
            self.left_out.setdefault(Path(entry.path), reason)
            return {}
        return {Path(entry.path): entry.stat().st_size}

    def _why_withheld(self, entry: _Entry, walk: _Walk) -> Reason | None:
        """Return why a file stays out even if `include` matches a folder above it."""
        if self._matches(self._exclude, entry.path):
            return Reason.EXCLUDED
        if self._is_named(entry.path):
            return None
        target = os.path.basename(os.path.realpath(entry)) if entry.is_symlink() else entry.name
        if any(map(is_secret_file, {entry.name, target})):
            return Reason.SECRET
        readers = entry.stat().st_mode & walk.reach
        return Reason.PRIVATE if walk.code_readers & ~readers else None

    def _skip_data_set(self, folder: str, walk: _Walk, found: Files) -> Files:
        """Note a folder as a data set, and return only the files in it that `include` matches."""
        named = self._walk(folder, replace(walk, depth=Depth.NAMED)) if self._include.patterns else {}
        if found.keys() - named.keys() or walk.depth is Depth.EVERYTHING:
            self.left_out = {
                path: why for path, why in self.left_out.items() if not path.is_relative_to(folder)
            }
            if not self._matches(self._include, f"{folder}/"):
                self.left_out[Path(folder)] = Reason.DATA_SET
        return named

    def _without_data_sets(self, folder: Path, found: Files) -> Files:
        """Drop data sets that lie among code, a whole suffix at a time, since a part would mislead."""
        if len(found) <= MOST_DATA_FILES:
            return found
        data = {path for path in found if not is_code(path) and not self._matches(self._include, str(path))}
        while len(data) > MOST_DATA_FILES:
            [(suffix, _)] = Counter(path.suffix for path in data).most_common(1)
            alike = {path for path in data if path.suffix == suffix}
            beside_code = {path for path in alike if path.parent == folder}
            dropped = alike - beside_code if len(beside_code) < _FEW else alike
            for path in dropped:
                del found[path]
            data -= alike
            self.left_out[folder / "**" / f"*{suffix}"] = Reason.DATA_SET
        return found

    def _is_named(self, path: str) -> bool:
        """Tell whether `include` has the path by its own name, and not by a folder or a bare `*`."""
        name = os.path.basename(path.rstrip("/"))
        is_own = any(part.strip("*") and fnmatch.fnmatchcase(name, part) for part in self._last_parts)
        return is_own and self._matches(self._include, path)

    def _matches(self, patterns: GitIgnoreSpec, path: str) -> bool:
        return bool(patterns.patterns) and any(
            patterns.match_file(path[len(base) :])
            for base in self._bases
            if os.path.normcase(path).startswith(os.path.normcase(base))
        )


def top_of(root: Path) -> Path:
    """Return the repository or the Python project that `root` is part of."""
    home = Path(os.path.expanduser("~"))
    above = [folder for folder in (root, *root.parents) if folder not in (home, folder.parent)]
    for marker in (".git", "pyproject.toml", "setup.py"):
        for folder in above:
            if os.path.exists(folder / marker):
                return folder
    return root


def is_shared(folder: Path) -> bool:
    """Tell whether this is the home, temporary or root folder, which holds more than one project."""
    return folder in (Path(os.path.expanduser("~")), Path(tempfile.gettempdir()), folder.parent)


def _inside(folder: str, entries: list[_Entry], walk: _Walk) -> _Walk:
    """Return what a walk knows once it has seen a folder's entries."""
    names = {entry.name for entry in entries}
    is_package = "__init__.py" in names and walk.depth in (Depth.CODE, Depth.PACKAGES)
    depth = Depth.EVERYTHING if is_package else walk.depth
    walk = replace(walk, depth=depth, ignores=walk.ignores.inside(folder, names, walk.is_linked))

    modules = (entry for entry in entries if entry.name.endswith(".py") and os.path.isfile(entry))
    if readers := [entry.stat().st_mode & _READ_BY_OTHERS for entry in modules]:
        return replace(walk, code_readers=statistics.median_high(readers), reach=_READ_BY_OTHERS)
    return walk


def _why_unwanted(entry: _Entry, walk: _Walk) -> Reason | None:
    """Return why a file stays out unless `include` matches it."""
    if walk.ignores.is_ignored(entry.path, is_link=False):
        return Reason.IGNORED
    if entry.name.endswith((".ipynb", ".pyc", ".pyo")):
        return Reason.BY_PRODUCT
    if _BY_PRODUCTS.match_file(entry.name) and not walk.ignores.is_asked_for(entry.path):
        return Reason.BY_PRODUCT
    is_outside = walk.depth is Depth.TRACKED and not walk.ignores.is_tracked(entry.path)
    return Reason.OUTSIDE if is_outside else None


def _entries(folder: str) -> list[_Entry]:
    try:
        return sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return []
