"""Give Python the recorded version of a project's file that was edited or removed before a resume.

Recorded modules keep the paths of the originals, so that what they write lands in the project. Only
reading is led to the copy, and only where it goes through Python: native libraries see the disk.
"""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import os
import pkgutil
import shutil
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from tune_resume._code.specs import RecordedLoader
from tune_resume._code.tree import Tree

logger = logging.getLogger(__name__)

_stat = os.stat


class RecordedReads:
    """A file that was written after `since`, the start of the resume, is output, and is read as it is."""

    def __init__(self, since: float) -> None:
        self._since = since
        self._trees: Sequence[Tree] = ()
        self._file_names: set[str] = set()
        self._verdicts: dict[tuple[str, int], bool] = {}
        self._served: set[str] = set()

    @contextlib.contextmanager
    def of(self, trees: Sequence[Tree]) -> Iterator[None]:
        self._trees = trees
        self._file_names = {name.rpartition("/")[2] for tree in trees for name in tree.source.files}
        wrappers: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(
                ("builtins:open", "io:open", "io:open_code", "tokenize:_builtin_open"), self._open
            ),
            "os:stat": self._look,
            **dict.fromkeys(("os:replace", "os:rename"), self._rename),
        }
        with contextlib.ExitStack() as exits:
            for target, wrapper in wrappers.items():
                exits.enter_context(_StandIn(target, wrapper).in_place())
            # Python 3.10's pathlib keeps its own reference to `open`.
            exits.enter_context(_set(Path, "open", _method(self._open_path, Path.open)))
            exits.enter_context(
                _set(SourceFileLoader, "get_code", _method(self._code, SourceFileLoader.get_code))
            )
            try:
                yield
            finally:
                self._file_names = set()  # for references to the wrappers that were taken meanwhile

    def recorded(self, path: object) -> str | None:
        """The copy that stands in for `path`, if one does."""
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
            stat = _stat(tree.original(name))
        except OSError:
            return True
        key = tree.original(name), stat.st_mtime_ns
        if key not in self._verdicts:
            self._verdicts[key] = False  # comparing looks at the file, which comes back here
            self._verdicts[key] = stat.st_mtime < self._since and not tree.is_intact(name)
        return self._verdicts[key]

    def _open(self, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        mode = args[1] if len(args) > 1 else options.get("mode", "r")
        if args and isinstance(mode, str) and (copy := self.recorded(args[0])):
            if not set(mode) & set("wax+"):
                self._served.add(os.path.abspath(args[0]))
                return original(copy, *args[1:], **options)
            if "w" in mode:
                self._keep(args[0])
        return original(*args, **options)

    def _open_path(self, original: Callable[..., Any], path: Path, *args: Any, **options: Any) -> Any:
        def open_path(file: str | Path, *args: Any, **options: Any) -> Any:
            return original(path if file is path else Path(file), *args, **options)

        return self._open(open_path, path, *args, **options)

    def _look(self, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        copy = self.recorded(args[0]) if args and options.get("dir_fd") is None else None
        return original(copy, *args[1:], **options) if copy else original(*args, **options)

    def _rename(self, original: Callable[..., Any], *args: Any, **options: Any) -> Any:
        if len(args) == 2 and self.recorded(args[1]):
            self._keep(args[1])
        return original(*args, **options)

    def _code(self, original: Callable[..., Any], loader: SourceFileLoader, name: str) -> CodeType | None:
        """For modules that are loaded by their path, past every finder."""
        copy = self.recorded(loader.path)
        code: CodeType | None = (
            RecordedLoader(name, loader.path, Path(copy)).get_code(name) if copy else original(loader, name)
        )
        return code

    def _keep(self, path: str | Path) -> None:
        """Whoever reads a file and writes it back would otherwise undo the changes that they never saw."""
        if os.path.abspath(path) in self._served and os.path.lexists(path):
            kept = f"{path}.before-resume-{int(self._since)}"
            with io.FileIO(path) as source, io.FileIO(kept, "w") as destination:
                shutil.copyfileobj(source, destination)
            logger.warning(
                "%s was read as recorded and is now overwritten. What it held is in %s.", path, kept
            )


class _StandIn:
    """Takes the place of a built-in function, and like one is pickled by name and binds to no class."""

    def __init__(self, target: str, wrapper: Callable[..., Any]) -> None:
        original = pkgutil.resolve_name(target)
        functools.update_wrapper(self, original, updated=())
        self._target, self._original, self._wrapper = target, original, wrapper

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._wrapper(self._original, *args, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self._target,)

    def in_place(self) -> contextlib.AbstractContextManager[None]:
        for abilities in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
            if self._original in abilities:  # `shutil` asks
                abilities.add(self)
        module, _, name = self._target.partition(":")
        return _set(pkgutil.resolve_name(module), name, self)


def _method(wrapper: Callable[..., Any], original: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(original)(lambda *args, **options: wrapper(original, *args, **options))


@contextlib.contextmanager
def _set(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if getattr(owner, name) is value:
            setattr(owner, name, before)
