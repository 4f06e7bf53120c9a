"""Find the user's project from the imports of this process, and pack it for the record.

Nobody declares a project. It is the script's folder, the user's folders on the import path, and the
packages that are imported from elsewhere or installed as editable. `selection` picks the files in those
folders, and `ignores` tells it what git ignores.
"""

import dataclasses
import os
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from tune_resume._code import modules
from tune_resume._code.invocation import script_file
from tune_resume._code.project.selection import MOST_DATA_FILES, Depth, Files, Selection, is_shared, top_of
from tune_resume._common.containment import obstacle
from tune_resume._common.users_code import attributes_of, is_users
from tune_resume._common.wording import listed
from tune_resume._environment.packages import editable_metadata, editable_modules
from tune_resume._environment.withholding import files_with_keys
from tune_resume._record.blobs import Blobs
from tune_resume._record.paths import stays_inside
from tune_resume._record.source import Reason, Source, is_code

SIZE_LIMIT = 100 * 10**6
_MOST_NOTED = 1000  # of the files that are left out for one reason


def capture_project(
    blobs: Blobs,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    known: Collection[str] = (),
    skip: Collection[Path] = (),
    home: Path | None = None,
    keys: Collection[str] = (),
) -> Source | None:
    """Pack the project's files into `blobs`. Return None if it has none, or all its modules are `known`.

    Data under the `skip` folders is left out, and so is a file that holds one of the `keys`. `home` stands
    in for the script's folder.
    """
    imported = modules.imported_modules()
    editable = {*editable_modules(), *modules.mapped_modules()}
    roots = _roots(home or _script_folder())
    if home:  # the project is elsewhere, so what merely surrounds this process is no part of it
        for root in {Path.cwd(), _script_folder()} - {home}:
            if root in roots and not _holds_any(root, imported.values()):
                del roots[root]
    names = sorted({*editable, *map(modules.top_level, imported)})
    located = {name: modules.locations_of(name, name in editable) for name in names}

    selection = Selection(include, exclude)
    files = _select(selection, roots, [place for places in located.values() for place in places])
    files |= selection.imported(imported.values(), roots)
    for path in list(files):
        is_skipped = not is_code(path) and any(map(path.is_relative_to, skip))
        if is_skipped or selection.left_out.get(path) is Reason.IGNORED_KEY:
            del files[path]

    too_large = _over_size_limit(files)
    left_out = {
        path: why
        for path, why in selection.left_out.items()
        if path not in files and not any(map(path.is_relative_to, skip))
    }
    left_out |= dict.fromkeys(too_large, Reason.TOO_LARGE)
    left_out |= dict.fromkeys(files_with_keys(files.keys() - too_large, left_out, keys), Reason.KEY)

    source = _pack(files.keys() - left_out, left_out, roots, located, known, blobs)
    if source or not known:
        _warn_of(left_out, too_large, imported.values())
    return source


def _select(selection: Selection, roots: dict[Path, Depth], packages: list[Path]) -> Files:
    """Return the files of the project, and add to `roots` the folders that `packages` are imported from."""
    files: Files = {}
    for root, depth in roots.items():
        files |= selection.under(root, depth)
        if depth is Depth.EVERYTHING:
            files |= selection.around(root)
    for package in packages:
        if roots.setdefault(package.parent, Depth.PACKAGES) is not Depth.EVERYTHING:
            files |= selection.under(package.parent, Depth.EVERYTHING, only=package.name)
    return files


def _pack(
    files: Collection[Path],
    left_out: Mapping[Path, Reason],
    roots: Mapping[Path, Depth],
    located: Mapping[str, list[Path]],
    known: Collection[str],
    blobs: Blobs,
) -> Source | None:
    if not files:
        return None
    origin = _common_folder([top for top in map(top_of, roots) if _holds_any(top, files)])

    def relative(path: Path) -> str:
        return path.relative_to(origin).as_posix()

    importable = _importable_modules(roots, files, located, origin)
    placed = {
        name: paths[0] for name, paths in located.items() if paths and _is_renamed(name, paths[0], origin)
    }
    importable |= {name: [relative(path.parent)] for name, path in placed.items() if "." not in name}
    importable = {name: folders for name, folders in importable.items() if name not in known}
    if known and not importable:
        return None

    homes = (root for root in roots if roots[root] is Depth.EVERYTHING and root.is_relative_to(origin))
    names = {relative(path) for path in files if path.is_relative_to(origin)}
    home = relative(next(homes, origin))
    source = Source.pack(origin, list(filter(stays_inside, names)), importable, blobs, home)

    reasons = {relative(path): why for path, why in left_out.items() if path.is_relative_to(origin)}
    reasons |= dict.fromkeys(names - source.files.keys(), Reason.UNREADABLE)
    return dataclasses.replace(
        source,
        placed={name: relative(path) for name, path in placed.items()},
        distributions=editable_metadata(roots),
        left_out=_left_out_notes(reasons, source),
    )


def _is_renamed(name: str, location: Path, origin: Path) -> bool:
    """Tell whether a module lies in the project under a path that its name would not lead to."""
    is_found_by_name = "." not in name and modules.top_level(location.name) == name
    return not is_found_by_name and location != origin and location.is_relative_to(origin)


def _left_out_notes(reasons: Mapping[str, Reason], source: Source) -> dict[str, str]:
    """Return why each name is left out. A folder that one walk skipped and another entered is not listed."""
    entered = set()
    for name in source.files:
        while name := name.rpartition("/")[0]:
            entered.add(name)

    noted: dict[str, str] = {}
    for reason in Reason:
        names = {name for name, why in reasons.items() if why is reason}
        if reason is not Reason.DATA_SET:
            names -= entered
        noted |= dict.fromkeys(sorted(names)[:_MOST_NOTED], reason.value)
    return noted


def _script_folder() -> Path | None:
    script = script_file()
    if script and not attributes_of(sys.modules["__main__"]).get("__package__"):
        return script.parent
    is_importable = os.getcwd() in _import_path()
    return Path.cwd() if is_importable else None  # a notebook, or `python -m`


def _import_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


def _roots(home: Path | None) -> dict[Path, Depth]:
    """Return the folders that code is imported from, and how much of each belongs to the project."""
    roots = {Path.cwd(): Depth.PACKAGES}  # Ray lets workers import from there
    for_workers = filter(os.path.isabs, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    for entry in (*_import_path(), *for_workers):
        roots[Path(os.path.abspath(entry))] = Depth.CODE
    if home:
        roots[home] = Depth.EVERYTHING
    users = (root for root in roots if os.path.isdir(root) and is_users(str(root)))
    return {root: Depth.PACKAGES if is_shared(root) else roots[root] for root in users}


def _importable_modules(
    roots: Collection[Path], files: Collection[Path], located: Mapping[str, list[Path]], origin: Path
) -> dict[str, list[str]]:
    """Return the folders that Python would import each module from, so that none shadows an installed one."""
    code = list(filter(is_code, files))
    importable: dict[str, list[str]] = {}
    for root in roots:
        if not root.is_relative_to(origin):
            continue
        entries = {path.partition(os.sep)[0] for path in _below(root, code)}
        for name in sorted(set(map(modules.top_level, entries))):
            if not name.isidentifier() or name in modules.NEVER_RECORDED:
                continue
            places = located.get(name) or modules.locations_of(name)
            if any(place.parent == root for place in places) or not (places or modules.find(name)):
                importable.setdefault(name, []).append(root.relative_to(origin).as_posix())
    return importable


def _below(root: Path, files: Collection[Path]) -> Iterator[str]:
    """Yield the relative paths of the files under `root`. `Path.relative_to` is too slow for so many."""
    prefix = os.path.normcase(os.path.join(root, ""))
    return (path[len(prefix) :] for path in map(str, files) if os.path.normcase(path).startswith(prefix))


def _holds_any(root: Path, files: Collection[Path]) -> bool:
    return any(_below(root, files))


def _common_folder(folders: list[Path]) -> Path:
    """Return the folder above all of these. On Windows, only those on the drive of the first count."""
    on_first_drive = [folder for folder in folders if folder.drive.lower() == folders[0].drive.lower()]
    if len(on_first_drive) < len(folders):
        obstacle(f"Only source on drive {folders[0].drive} is recorded. Install the rest.")
    return Path(os.path.commonpath(on_first_drive))


def _over_size_limit(files: Files) -> Files:
    """Return the largest data files, without which the rest fits the size limit."""
    total = sum(files.values())
    dropped = {}
    data = [path for path in files if not is_code(path)]
    for path in sorted(data, key=files.__getitem__, reverse=True):
        if total <= SIZE_LIMIT:
            break
        total -= files[path]
        dropped[path] = files[path]
    return dropped


def _warn_of(left_out: Mapping[Path, Reason], too_large: Files, imported: Collection[Path]) -> None:
    for path in sorted(left_out.keys() & set(imported)):
        text = f"{path} is imported but {left_out[path].value}, so a resume needs it importable."
        if left_out[path] in (Reason.PRIVATE, Reason.IGNORED_KEY):
            text += " To record it, name it in include=."
        obstacle(text)

    remedy = "A resume needs them in the same place. To store them, use {}; to say that you know, exclude=."
    if data_sets := [str(path) for path, why in left_out.items() if why is Reason.DATA_SET]:
        text = f"These look like data sets, with over {MOST_DATA_FILES:,} files, and are not recorded:"
        obstacle(f"{listed(text, data_sets)}\n{remedy.format('include=')}")
    if sizes := [f"{path} ({size / 1e6:.1f} MB)" for path, size in too_large.items()]:
        text = f"The project is over {SIZE_LIMIT // 10**6} MB, so its largest data files are not recorded:"
        obstacle(f"{listed(text, sizes)}\n{remedy.format('tune_resume.artifact(path)')}")
