"""A module that is left out because it holds a key is imported from its place, or refuses the resume."""

import contextlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

from tune_resume._record.source import Reason, Source


def withheld_modules(sources: Iterable[Source]) -> list[Path]:
    """Return the paths that the modules which hold a key had at the launch."""
    files = []
    for source in sources:
        for name, why in (source.left_out or {}).items():
            if why in (Reason.KEY, Reason.IGNORED_KEY) and name.endswith(".py"):
                files.append(Path(source.origin, name))
    return files


def is_lacking(module: Path, imported: Iterable[str], code: Iterable[bytes]) -> bool:
    """Tell whether a module cannot be imported here, though it is `imported` or some `code` imports it."""
    statement = re.compile(rb"(?m)^\s*(from|import)\s.*\b%s\b" % re.escape(os.fsencode(module.stem)))
    is_needed = module.stem in imported or any(map(statement.search, code))
    if module.exists() or not is_needed:
        return False
    try:
        return not importlib.util.find_spec(module.stem)
    except (ImportError, ValueError):
        return True


class _Finder:
    """Finds the withheld top-level modules. A package finds its own modules in its original folder."""

    def __init__(self, files: Iterable[Path]) -> None:
        self._files = {file.stem: file for file in files if not file.with_name("__init__.py").exists()}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        file = self._files.get(name)
        return importlib.util.spec_from_file_location(name, file) if file and file.exists() else None


@contextlib.contextmanager
def importable_in_place(sources: Iterable[Source]) -> Iterator[None]:
    """Let the withheld modules be imported from where they were, for a block."""
    files = withheld_modules(sources)
    finder = _Finder(files)
    if files:
        sys.meta_path.append(finder)
    try:
        yield
    finally:
        sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]
