"""Find the user's own code, as this process sees it."""

from __future__ import annotations

import importlib.machinery
import logging
import os
import sys
import sysconfig
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tune_resume._record.blobs import Blobs
from tune_resume._record.packages import editable_modules
from tune_resume._record.selection import Depth, Selection
from tune_resume._record.source import CODE_SUFFIXES, Source, stays_inside

logger = logging.getLogger(__name__)

SIZE_LIMIT = 100 * 10**6
_NEVER_RECORDED = ("tune_resume", "ray", "__main__", "__mp_main__")
_INSTALLED = tuple(
    os.path.realpath(sysconfig.get_path(name)) + os.sep
    for name in ("stdlib", "platstdlib", "purelib", "platlib", "scripts")
)


def capture_project(
    blobs: Blobs,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    known: Collection[str] = (),
    skip: Collection[Path] = (),
    home: Path | None = None,
) -> Source | None:
    """The project's files, without the data under `skip`. None if it has only `known` modules."""
    imported = imported_modules()
    roots = _roots(home or _script_folder())
    if home:  # the project is elsewhere, so what merely surrounds this process is no part of it
        around = {Path.cwd(), _script_folder()} - {home}
        roots = {
            r: depth for r, depth in roots.items() if r not in around or _holds_any(r, imported.values())
        }
    selection = Selection(include, exclude)
    files: dict[Path, int] = {}
    for root, depth in roots.items():
        files.update(selection.under(root, depth))
    for name in {*editable_modules(), *(name.partition(".")[0] for name in imported)}:
        for location in locations_of(name):
            if location.parent not in roots or roots[location.parent] is Depth.PACKAGES:
                roots.setdefault(location.parent, Depth.PACKAGES)
                files.update(selection.under(location.parent, Depth.CODE, only=location.name))
    files.update(selection.imported(imported.values(), roots))
    for path in [file for file in files if any(map(file.is_relative_to, skip))]:
        if not path.name.endswith(CODE_SUFFIXES):
            del files[path]
    _fit_size_limit(files)
    if not files:
        return None
    origin = _common_folder([selection.top_of(root) for root in roots if _holds_any(root, files)])
    names = {path.relative_to(origin).as_posix() for path in files if path.is_relative_to(origin)}
    modules = {name: at for name, at in _modules(roots, files, origin).items() if name not in known}
    if known and not modules:
        return None
    homes = (r for r, depth in roots.items() if depth is Depth.EVERYTHING and r.is_relative_to(origin))
    script_folder = next(homes, origin).relative_to(origin).as_posix()
    return Source.pack(origin, list(filter(stays_inside, names)), modules, blobs, script_folder)


def imported_modules() -> dict[str, Path]:
    """The user's own modules that this process has imported."""
    found = {}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _NEVER_RECORDED or not isinstance(module, type(sys)):
            continue
        file = object.__getattribute__(module, "__dict__").get("__file__")  # does not wake lazy modules
        if isinstance(file, str) and file.endswith(CODE_SUFFIXES) and is_users(file):
            found[name] = Path(os.path.abspath(file))
    return found


def is_users(path: str) -> bool:
    if "site-packages" in path or "dist-packages" in path or path.startswith(_INSTALLED):
        return False
    return os.path.exists(path) and not (os.path.realpath(path) + os.sep).startswith(_INSTALLED)


def _script_folder() -> Path | None:
    main = sys.modules.get("__main__")
    script = None if getattr(main, "__package__", None) else getattr(main, "__file__", None)
    if script and is_users(script):
        return Path(os.path.abspath(script)).parent
    is_importable = any(os.path.abspath(entry) == os.getcwd() for entry in sys.path)
    return Path.cwd() if is_importable else None  # a notebook, or `python -m`


def _roots(home: Path | None) -> dict[Path, Depth]:
    """The folders that code is imported from, and how much of each belongs to the project."""
    roots = {Path.cwd(): Depth.PACKAGES}  # Ray lets workers import from there
    roots.update({Path(os.path.abspath(entry)): Depth.CODE for entry in sys.path})
    if home:
        roots[home] = Depth.EVERYTHING
    shared = (Path.home(), Path(tempfile.gettempdir()))
    return {
        root: Depth.PACKAGES if root in shared or root == root.parent else depth
        for root, depth in roots.items()
        if root.is_dir() and is_users(str(root))
    }


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    spec = getattr(sys.modules.get(name), "__spec__", None)
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    return spec or next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)


def locations_of(name: str) -> list[Path]:
    """The user's file or folders that a top-level module is imported from."""
    spec = None if name in _NEVER_RECORDED else _find(name)
    if spec is None:
        return []
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    return [Path(os.path.abspath(place)) for place in places if is_users(place)]


def _modules(roots: Collection[Path], files: Collection[Path], origin: Path) -> dict[str, list[str]]:
    """A name counts only where Python would take it from, so the record shadows no installed package."""
    code = [str(path) for path in files if path.name.endswith(CODE_SUFFIXES)]
    modules: dict[str, list[str]] = {}
    for root in roots:
        for name in _top_level_names(root, code):
            if name not in _NEVER_RECORDED and root.is_relative_to(origin):
                is_winner = _find(name) is None or any(place.parent == root for place in locations_of(name))
                if is_winner:
                    modules.setdefault(name, []).append(root.relative_to(origin).as_posix())
    return modules


def _top_level_names(root: Path, code: list[str]) -> Iterator[str]:
    prefix = os.path.join(root, "")
    firsts = {path[len(prefix) :].split(os.sep)[0] for path in code if path.startswith(prefix)}
    return filter(str.isidentifier, sorted({first.partition(".")[0] for first in firsts}))


def _holds_any(root: Path, files: Collection[Path]) -> bool:
    prefix = os.path.join(root, "")
    return any(str(path).startswith(prefix) for path in files)


def _common_folder(folders: list[Path]) -> Path:
    on_first_drive = [folder for folder in folders if folder.drive == folders[0].drive]
    if len(on_first_drive) < len(folders):
        logger.warning("Only source on drive %s is recorded. Install the rest.", folders[0].drive)
    return Path(os.path.commonpath(on_first_drive))


def _fit_size_limit(files: dict[Path, int]) -> None:
    total, dropped = sum(files.values()), []
    data = [path for path in files if not path.name.endswith(CODE_SUFFIXES)]
    for path in sorted(data, key=files.__getitem__, reverse=True):
        if total <= SIZE_LIMIT:
            break
        total -= files[path]
        dropped.append(f"  {path} ({files.pop(path) / 1e6:.1f} MB)")
    if dropped:
        more = [f"  and {len(dropped) - 20} smaller ones"] if len(dropped) > 20 else []
        logger.warning(
            "The project is over %d MB, so its largest data files are not recorded:\n%s\n"
            "A resume needs them in the same place. To store one with the experiment, "
            "pass it as tune_resume.artifact(path).",
            SIZE_LIMIT / 1e6,
            "\n".join(dropped[:20] + more),
        )
