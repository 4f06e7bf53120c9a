"""These functions list the packages in use, and compare their versions and Python's with the record."""

import contextlib
import importlib.metadata
import json
import platform
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from tune_resume._record.attempt import Attempt
from tune_resume.errors import IncompatibleRecord

# Workers use these even where the driver does not import them.
_ALWAYS = {"ray", "gymnasium", "numpy", "torch", "tensorflow", "tensorflow-cpu", "jax", "tune-resume"}
_METADATA_FILES = ("METADATA", "PKG-INFO", "entry_points.txt", "top_level.txt")


def _metadata_folders() -> Iterator[tuple[str, str, Path]]:
    """Yield each package's name, version and folder. Parsing the metadata would take most of a second."""
    for entry in sys.path:
        if str(entry).endswith(("thirdparty_files", "_vendor")):  # bundled with Ray or setuptools
            continue
        with contextlib.suppress(OSError, TypeError):
            for folder in Path(entry).glob("*-*.dist-info"):
                name, _, version = folder.stem.partition("-")
                yield canonical(name), version, folder


def _modules_of(name: str, folder: Path) -> list[str]:
    return _text_of(folder / "top_level.txt").split() or [name.replace("-", "_")]


def _text_of(file: Path) -> str:
    try:
        return file.read_text("utf-8", errors="replace")
    except OSError:
        return ""


def _is_editable(folder: Path) -> bool:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return bool(json.loads((folder / "direct_url.json").read_bytes())["dir_info"]["editable"])
    return False


def editable_modules() -> list[str]:
    editable = ((name, folder) for name, _, folder in _metadata_folders() if _is_editable(folder))
    return [module for name, folder in editable for module in _modules_of(name, folder)]


def editable_metadata(roots: Iterable[Path]) -> dict[str, dict[str, str]]:
    """Return the metadata files of editable installs, and of the `.egg-info` folders in `roots`."""
    eggs = (egg for root in roots for egg in root.glob("*.egg-info"))
    folders = {canonical(egg.stem.partition("-")[0]): egg for egg in eggs}
    folders |= {name: folder for name, _, folder in _metadata_folders() if _is_editable(folder)}
    return {
        name: {file: text for file in _METADATA_FILES if (text := _text_of(folder / file))}
        for name, folder in folders.items()
        if name not in ("tune-resume", "ray")
    }


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def packages_in_use() -> dict[str, str]:
    """Return the versions of imported packages, except editable ones, which are recorded as source."""
    versions: dict[str, str] = {}
    for name, version, folder in _metadata_folders():
        is_imported = any(module in sys.modules for module in _modules_of(name, folder))
        if name in _ALWAYS or (is_imported and not _is_editable(folder)):
            versions.setdefault(name, version)
    return dict(sorted(versions.items()))


def changed_packages(attempt: Attempt) -> dict[str, tuple[str, str | None]]:
    """Return the recorded and the installed version of each package for which they differ."""
    installed: dict[str, str | None] = {name: version for name, version, _ in [*_metadata_folders()][::-1]}
    for name in attempt.packages.keys() - installed.keys():
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            installed[name] = importlib.metadata.version(name)
    recorded = attempt.packages.items()
    return {name: (old, installed.get(name)) for name, old in recorded if installed.get(name) != old}


def check_compatible(attempt: Attempt) -> None:
    """Raise `IncompatibleRecord` if the attempt ran under another minor release of Python or Ray."""
    problems = []
    python = platform.python_version()
    if _minor(attempt.python) != _minor(python):
        problems.append(
            f"The experiment was recorded under Python {attempt.python}, and this is Python {python}. "
            f"Pickled code does not carry over: resume under Python {_minor(attempt.python)}."
        )
    old, new = changed_packages(attempt).get("ray", ("", ""))
    if _minor(old) != _minor(new or ""):
        problems.append(
            f"The experiment was recorded under Ray {old}, and this is Ray {new}. Ray's checkpoints and "
            f"pickles do not carry over between releases: pip install 'ray[tune,rllib]=={old}'."
        )
    if problems:
        raise IncompatibleRecord(*problems)


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
