"""During a resume, Python reads the recorded version of an input file that was edited or removed.

Recorded modules keep the paths of the originals, so that what they write lands in the project. Only
reads are redirected to the copy, and only those that go through Python: native libraries see the disk.

The launch script is stored by value, so it has the paths of the originals even if the project is gone.
A worker points its global paths to the working copy. Any other, such as a path in a config, is redirected
to that copy by this module.
"""

import contextlib
import functools
import os
import pkgutil
import posixpath
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from importlib.machinery import SourceFileLoader
from pathlib import Path

from tune_resume._code.specs import RecordedLoader
from tune_resume._code.tree import Tree, real_stat

_Function = Callable[..., object]
_OPENERS = ("builtins:open", "io:open", "io:open_code", "tokenize:_builtin_open")


class RecordedReads:
    """Redirects reads to the recorded files.

    The run's output is left alone: the files that it had rewritten, and those that change after `since`.
    """

    def __init__(self, since: float) -> None:
        self._since = since
        self._trees: Sequence[Tree] = ()
        self._file_names: set[str] = set()
        self._absent_origins: tuple[str, ...] = ()
        self._present: set[str] = set()  # if one of these goes, the run has deleted it
        self._is_edited: dict[tuple[str, int], bool] = {}
        self._search = threading.local()

    @contextlib.contextmanager
    def installed(self, trees: Sequence[Tree]) -> Iterator[None]:
        """Redirect the reads of the trees' files during the block."""
        self._trees = trees
        names = (os.path.normcase(name) for tree in trees for name in tree.source.files)
        self._file_names = set(map(os.path.basename, names))
        absent = (tree.source.origin for tree in trees if not tree.at_origin)
        self._absent_origins = tuple(map(os.path.normcase, absent))
        self._present = set()
        for tree in trees:
            if tree.at_origin:
                self._present.update(filter(os.path.lexists, map(tree.original, tree.data_files)))

        wrappers = dict.fromkeys(_OPENERS, self._open) | {"os:stat": self._stat}
        if self._absent_origins:
            wrappers |= dict.fromkeys(("os:replace", "os:rename", "os:remove", "os:unlink"), self._change)
        with contextlib.ExitStack() as exits:
            for target, wrapper in wrappers.items():
                exits.enter_context(_StandIn(target, wrapper).in_place())
            # Python 3.10's pathlib keeps its own reference to `open`.
            exits.enter_context(_wrapping_method(Path, "open", self._open_path))
            exits.enter_context(_wrapping_method(SourceFileLoader, "get_code", self._get_code))
            exits.callback(setattr, self, "_trees", ())  # for references to the wrappers that were taken
            yield

    def copy_for(self, path: object, is_read: bool = True) -> str | None:
        """Return the file to use in place of `path`, or None to use `path` itself."""
        text = str(path) if isinstance(path, Path) else path
        if not isinstance(text, str) or getattr(self._search, "is_on", False):
            return None
        folded = os.path.normcase(text)
        if os.path.basename(folded) not in self._file_names and not folded.startswith(self._absent_origins):
            return None
        self._search.is_on = True  # finding it opens files too
        try:
            for tree in self._trees:
                if not tree.is_in_origin(text):
                    continue
                if copy := self._copy_in(tree, str(tree.name_of(text)), is_read):
                    return str(copy)
            return None
        finally:
            self._search.is_on = False

    def _copy_in(self, tree: Tree, name: str, is_read: bool) -> Path | None:
        if not tree.at_origin:
            return _in_working_copy(tree, name)
        is_input = name in tree.source.files and name not in tree.rewritten
        if is_read and is_input and self._was_edited(tree, name):
            return tree.copy() / name
        return None

    def _was_edited(self, tree: Tree, name: str) -> bool:
        original = tree.original(name)
        try:
            stat = real_stat(original)
        except OSError:
            return original not in self._present
        if max(stat.st_mtime, stat.st_ctime) >= self._since:  # a copy or a move can keep an old `mtime`
            return False
        key = original, stat.st_mtime_ns
        if key not in self._is_edited:
            self._is_edited[key] = not tree.is_intact(name)
        return self._is_edited[key]

    def _open(self, original: _Function, *args: object, **options: object) -> object:
        if args and (copy := self.copy_for(args[0], _is_read(*args[1:], **options))):
            return original(copy, *args[1:], **options)
        return original(*args, **options)

    def _open_path(self, original: _Function, path: Path, *args: object, **options: object) -> object:
        copy = self.copy_for(path, _is_read(*args, **options))
        return original(Path(copy) if copy else path, *args, **options)

    def _stat(self, original: _Function, *args: object, **options: object) -> object:
        copy = self.copy_for(args[0]) if args and options.get("dir_fd") is None else None
        return original(copy, *args[1:], **options) if copy else original(*args, **options)

    def _change(self, original: _Function, *paths: object, **options: object) -> object:
        if options:  # the paths are relative to an open folder
            return original(*paths, **options)
        return original(*(self.copy_for(path, is_read=False) or path for path in paths))

    def _get_code(self, original: _Function, loader: SourceFileLoader, name: str) -> object:
        """Serve the modules that are loaded by their path, past every finder."""
        if copy := self.copy_for(loader.path):
            return RecordedLoader(name, loader.path, Path(copy)).get_code(name)
        return original(loader, name)


def _is_read(mode: object = "r", *args: object, **options: object) -> bool:
    """Tell whether `open` only reads, given its arguments after the file."""
    return set(str(mode)).isdisjoint("wax+")


def _in_working_copy(tree: Tree, name: str) -> Path | None:
    """Return the working copy's file in place of an absent project's, or None if the disk serves as well."""
    original = tree.original(name)
    if os.path.lexists(original):
        return None
    file = tree.working_copy() / name
    folder = posixpath.dirname(name) or "."
    lacks_folder = folder in tree.folders and not os.path.isdir(Path(original).parent)
    if file.is_file() or (lacks_folder and not file.exists()):
        return file
    return None


class _StandIn:
    """Replaces a built-in function. Like one, it is pickled by name and does not bind as a method."""

    def __init__(self, target: str, wrapper: _Function) -> None:
        self._target = target
        self._wrapper = wrapper
        self._original = pkgutil.resolve_name(target)
        functools.update_wrapper(self, self._original, updated=())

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


def _wrapping_method(owner: type, name: str, wrapper: _Function) -> AbstractContextManager[None]:
    original = getattr(owner, name)
    method = functools.wraps(original)(lambda *args, **options: wrapper(original, *args, **options))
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
