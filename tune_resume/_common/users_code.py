"""Tells the user's own code from Python's, that of installed packages, and ours."""

import functools
import os
import sys
import sysconfig
from pathlib import Path
from types import ModuleType
from typing import Any

_PATHS = ("stdlib", "platstdlib", "purelib", "platlib", "scripts")


def attributes_of(module: object) -> dict[str, Any]:
    """Return a module's globals without `getattr` or `isinstance`, which would run a lazy module's code."""
    if not issubclass(type(module), ModuleType):
        return {}
    attributes: dict[str, Any] | None = vars(ModuleType)["__dict__"].__get__(module)
    return {} if attributes is None else attributes


def file_of(module: object) -> str | None:
    """Return a module's `__file__`, without running a lazy module's code."""
    file = attributes_of(module).get("__file__")
    return file if type(file) is str else None


def is_installed(path: str) -> bool:
    """Tell whether a path belongs to Python or to an installed package, without asking the disk."""
    if "site-packages" in path or "dist-packages" in path:
        return True
    return os.path.normcase(path).startswith(_installed_folders())


def is_users(path: str) -> bool:
    """Tell whether a path exists, and leads to nothing that is installed."""
    if is_installed(path) or not os.path.exists(path):
        return False
    real = _as_folder(os.path.realpath(path))
    return not real.startswith(_installed_folders()) and real not in _prefixes()


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in _PATHS]
    folders.append(os.path.join(sys.base_prefix, "DLLs"))  # the rest of the standard library, on Windows
    folders.append(os.path.dirname(os.path.dirname(__file__)))  # ours, also in an editable install
    return tuple(map(_as_folder, {*folders, *map(os.path.realpath, folders)}))


@functools.cache
def _prefixes() -> set[str]:
    """Return Python's and the environment's own folders, which Windows puts on the import path."""
    prefixes = [sys.base_prefix]
    if not any(Path(sys.prefix).glob("*.py")):  # after `python -m venv .` it is the project too
        prefixes.append(sys.prefix)
    return {_as_folder(os.path.realpath(prefix)) for prefix in prefixes}


def _as_folder(path: str) -> str:
    return os.path.normcase(os.path.join(path, ""))
