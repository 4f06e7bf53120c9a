"""Locate the user's modules without running any of the user's code."""

import os
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from tune_resume._common.containment import ignored
from tune_resume._common.users_code import attributes_of, file_of, is_users
from tune_resume._record.source import CODE_SUFFIXES

NEVER_RECORDED = ("tune_resume", "ray", "__main__", "__mp_main__")


def top_level(name: str) -> str:
    """Return the first part of a dotted name."""
    return name.partition(".")[0]


def loaded() -> dict[str, ModuleType]:
    """Return a copy of `sys.modules`, without the odd keys that some packages put there."""
    return {name: module for name, module in sys.modules.copy().items() if type(name) is str}


def imported_modules() -> dict[str, Path]:
    """Return the files of the user's own modules that this process has imported."""
    files = {}
    for name, module in loaded().items():
        file = file_of(module) or ""
        if top_level(name) not in NEVER_RECORDED and file.endswith(CODE_SUFFIXES) and is_users(file):
            files[name] = Path(os.path.abspath(file))
    return files


def mapped_modules() -> list[str]:
    """Return the modules, subpackages too, that setuptools' editable installs place by `package_dir`."""
    finders = (module for name, module in loaded().items() if name.startswith("__editable__"))
    return [name for finder in finders for name in attributes_of(finder).get("MAPPING", ())]


def find(name: str, is_editable: bool = False) -> ModuleSpec | None:
    """Return a module's spec. Third-party finders may build things, so only editable installs ask them."""
    spec: ModuleSpec | None = attributes_of(sys.modules.get(name)).get("__spec__")
    if issubclass(type(spec), ModuleSpec):
        return spec if spec and spec.name == name else None  # the name is only an alias

    standard = (BuiltinImporter, FrozenImporter, PathFinder)
    finders = [finder for finder in sys.meta_path if "." not in name or finder not in standard]
    for finder in finders if is_editable else standard:
        with ignored():
            if found := finder.find_spec(name, None):
                return found
    return None


def locations_of(name: str, is_editable: bool = False) -> list[Path]:
    """Return the user's file or folders from which a module is imported."""
    spec = None if top_level(name) in NEVER_RECORDED else find(name, is_editable)
    if spec is None:
        return []
    own_file = [spec.origin] if spec.has_location and spec.origin else []
    places = spec.submodule_search_locations or own_file
    return [Path(os.path.abspath(place)) for place in places if is_users(str(place))]
