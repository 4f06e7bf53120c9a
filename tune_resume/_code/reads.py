"""During a resume, Python reads the recorded version of a project's file that was edited or removed.

Recorded modules keep the paths of the originals, so that what they write lands in the project. Only
reads are redirected to the copy, and only those that go through Python: native libraries see the disk.
"""

import contextlib
import functools
import io
import logging
import os
import pkgutil
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from tune_resume._code.specs import RecordedLoader
from tune_resume._code.tree import Tree

logger = logging.getLogger(__name__)

_real_stat = os.stat
_OPENERS = ("builtins:open", "io:open", "io:open_code", "tokenize:_builtin_open")


class RecordedReads:
    """Redirects reads. A file written after `since`, the start of the resume, is output and is left alone."""

    def __init__(self, since: float) -> None:
        self._since = since
        self._trees: Sequence[Tree] = ()
        self._file_names: set[str] = set()
        self._is_changed: dict[tuple[str, int], bool] = {}
        self._served: set[str] = set()

    @contextlib.contextmanager
    def installed(self, trees: Sequence[Tree]) -> Iterator[None]:
        self._trees = trees
        self._file_names = {name.rpartition("/")[2] for tree in trees for name in tree.source.files}
        with contextlib.ExitStack() as exits:
            wrappers = {"os:stat": self._stat, "os:replace": self._rename, "os:rename": self._rename}
            for target, wrapper in (dict.fromkeys(_OPENERS, self._open) | wrappers).items():
                exits.enter_context(_StandIn(target, wrapper).in_place())
            # Python 3.10's pathlib keeps its own reference to `open`.
            exits.enter_context(_wrapping_method(Path, "open", self._open_path))
            exits.enter_context(_wrapping_method(SourceFileLoader, "get_code", self._get_code))
            exits.callback(self._file_names.clear)  # for references to the wrappers that were taken meanwhile
            yield

    def copy_for(self, path: object) -> str | None:
        """Return the recorded copy to read in place of `path`, or None to read `path` itself."""
        text = str(path) if isinstance(path, Path) else path
        if not isinstance(text, str) or os.path.basename(text) not in self._file_names:
            return None
        for tree in self._trees:
            name = tree.name_of(text)
            if name in tree.source.files and not tree.is_in_copy(text) and self._was_changed(tree, str(name)):
                return str(tree.copy() / str(name))
        return None

    def _was_changed(self, tree: Tree, name: str) -> bool:
        try:
            stat = _real_stat(tree.original(name))
        except OSError:
            return True
        key = tree.original(name), stat.st_mtime_ns
        if key not in self._is_changed:
            self._is_changed[key] = False  # comparing looks at the file, which comes back here
            self._is_changed[key] = stat.st_mtime < self._since and not tree.is_intact(name)
        return self._is_changed[key]

    def _open(self, original: Callable[..., object], *args: Any, **options: object) -> object:
        mode = args[1] if len(args) > 1 else options.get("mode", "r")
        if args and isinstance(mode, str) and (copy := self.copy_for(args[0])):
            if not set(mode) & set("wax+"):
                self._served.add(os.path.abspath(args[0]))
                return original(copy, *args[1:], **options)
            if "w" in mode:
                self._back_up(args[0])
        return original(*args, **options)

    def _open_path(self, original: Callable[..., object], path: Path, *args: object, **kw: object) -> object:
        def open_path(file: str | Path, *args: object, **kw: object) -> object:
            return original(path if file is path else Path(file), *args, **kw)

        return self._open(open_path, path, *args, **kw)

    def _stat(self, original: Callable[..., object], *args: object, **options: object) -> object:
        copy = self.copy_for(args[0]) if args and options.get("dir_fd") is None else None
        return original(copy, *args[1:], **options) if copy else original(*args, **options)

    def _rename(self, original: Callable[..., object], *args: Any, **options: object) -> object:
        if len(args) == 2 and self.copy_for(args[1]):
            self._back_up(args[1])
        return original(*args, **options)

    def _get_code(self, original: Callable[..., object], loader: SourceFileLoader, name: str) -> object:
        """Serve the modules that are loaded by their path, past every finder."""
        if copy := self.copy_for(loader.path):
            return RecordedLoader(name, loader.path, Path(copy)).get_code(name)
        return original(loader, name)

    def _back_up(self, path: str | Path) -> None:
        """Save an edited file before code that read the recorded version overwrites the edits."""
        if os.path.abspath(path) in self._served and os.path.lexists(path):
            kept = f"{path}.before-resume-{int(self._since)}"
            with io.FileIO(path) as source, io.FileIO(kept, "w") as destination:
                shutil.copyfileobj(source, destination)
            logger.warning(
                "%s was read as recorded and is now overwritten. What it held is in %s.", path, kept
            )


class _StandIn:
    """Replaces a built-in function. Like one, it is pickled by name and does not bind as a method."""

    def __init__(self, target: str, wrapper: Callable[..., object]) -> None:
        original = pkgutil.resolve_name(target)
        functools.update_wrapper(self, original, updated=())
        self._target, self._original, self._wrapper = target, original, wrapper

    def __call__(self, *args: object, **options: object) -> object:
        return self._wrapper(self._original, *args, **options)

    def __reduce__(self) -> tuple[object, ...]:
        return pkgutil.resolve_name, (self._target,)

    def in_place(self) -> AbstractContextManager[None]:
        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if self._original in abilities:  # `shutil` asks
                abilities.add(self)
        module, _, name = self._target.partition(":")
        return _replacing(pkgutil.resolve_name(module), name, self)


def _wrapping_method(owner: type, name: str, wrapper: Callable[..., object]) -> AbstractContextManager[None]:
    original = getattr(owner, name)
    method = functools.wraps(original)(lambda *args, **kw: wrapper(original, *args, **kw))
    return _replacing(owner, name, method)


@contextlib.contextmanager
def _replacing(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if getattr(owner, name) is value:
            setattr(owner, name, before)
