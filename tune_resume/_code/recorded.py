"""Make one process use recorded source and artifacts. This module does not import Ray."""

import contextlib
import dataclasses
import functools
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tune_resume._code import artifacts
from tune_resume._code.cache import cached
from tune_resume._code.importer import Finder, LaunchFinder, importing_from
from tune_resume._code.tree import Output, Tree
from tune_resume._code.withheld_modules import importable_in_place
from tune_resume._common.containment import contained
from tune_resume._record.blobs import Blobs, digest_of
from tune_resume._record.source import Source

if TYPE_CHECKING:
    from tune_resume._code.reads import RecordedReads

_FOR_CHILDREN = "TUNE_RESUME_CODE"
_CHILDRENS_SITE = str(Path(__file__).with_name("site"))
# Python reads a script itself, past `open`, so an edited one is run again through this.
_AS_MAIN = """
import os, runpy, sys
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""

# These last as long as the process, as do the variables and the hooks that they stand for.
_passed_to_children: list["Code"] = []
_until_exit = contextlib.ExitStack()


@dataclass(frozen=True)
class Code:
    """The source and artifacts of an attempt, or those that were loaded from another experiment."""

    pickled_blobs: bytes  # unpickled only on a cold cache, as it imports pyarrow
    sources: dict[str, bool]  # hash -> whether the project on the driver's disk is as it was recorded
    artifacts: dict[str, str]
    places: tuple[tuple[str, str], ...] = ()  # of the artifacts that modules make
    indexes: tuple[bytes, ...] = ()  # of the sources, so that a worker need not ask the storage
    launched: str = ""  # the source that was recorded from this very launch
    resumed_at: float = 0.0  # 0 unless this is a resume
    usual_path: tuple[str, ...] = ()  # that of the worker, in a process that the worker has started
    output: Output | None = None

    @functools.cached_property
    def blobs(self) -> Blobs:
        return cast(Blobs, pickle.loads(self.pickled_blobs))

    @functools.cached_property
    def trees(self) -> list[Tree]:
        """The sources, with their locations on this machine."""
        indexes = {digest_of(index): index for index in self.indexes}
        trees = []
        for digest, is_as_recorded in self.sources.items():
            source = (
                Source.from_json(indexes[digest]) if digest in indexes else Source.read(digest, self.blobs)
            )
            # Only a resume redirects reads, so code that is merely loaded runs in a copy if its data changed.
            at_origin = is_as_recorded or bool(self.resumed_at)
            trees.append(Tree(digest, source, lambda: self.blobs, at_origin, self.output))
        return trees

    @contextlib.contextmanager
    def active(self) -> Iterator[Finder]:
        """Take imports, reads and artifacts from the record during the block."""
        with contextlib.ExitStack() as exits:
            exits.enter_context(artifacts.supplied(self.artifacts, lambda: self.blobs, dict(self.places)))
            exits.enter_context(importable_in_place(tree.source for tree in self.trees))
            earlier = []
            for tree in self.trees:
                if tree.digest == self.launched:
                    exits.enter_context(LaunchFinder(tree, self.pass_to_children).installed())
                else:
                    earlier.append(tree)
            if self.resumed_at and not all(
                self.sources[tree.digest] and tree.at_origin for tree in self.trees
            ):
                exits.enter_context(self._reads.installed(self.trees))
            yield exits.enter_context(importing_from(earlier))

    def is_plain(self) -> bool:
        """Tell whether a process that knows nothing of the record would start out with the same code."""
        return all(tree.digest == self.launched and tree.at_origin for tree in self.trees)

    def pass_to_children(self) -> None:
        """Have every Python that this process starts from now on run the same code."""
        if self in _passed_to_children:
            return
        _passed_to_children.append(self)
        with contained("Processes that a trial starts import the project as it is on disk, not as recorded"):
            for tree in self.trees:
                tree.copy()  # so that they need no storage, which is not safe to use after a fork
                if not tree.at_origin:
                    tree.working_copy()

            output = dataclasses.replace(self.output, is_fetched=False) if self.output else None
            data = pickle.dumps(dataclasses.replace(self, usual_path=tuple(sys.path), output=output))
            folder = cached("children", digest_of(data), lambda new: (new / "code.pkl").write_bytes(data))
            os.environ[_FOR_CHILDREN] = str(folder / "code.pkl")
            paths = filter(None, (_CHILDRENS_SITE, os.getenv("PYTHONPATH")))
            os.environ["PYTHONPATH"] = os.pathsep.join(paths)

    @functools.cached_property
    def _reads(self) -> "RecordedReads":
        from tune_resume._code.reads import RecordedReads  # only an edited or absent project needs it

        return RecordedReads(self.resumed_at)


def adopt_from_parent() -> None:
    """Run the parent's recorded code in a process that a trial started. `sitecustomize` calls this."""
    code: Code = pickle.loads(Path(os.environ[_FOR_CHILDREN]).read_bytes())
    _passed_to_children.append(code)
    finder = _until_exit.enter_context(code.active())
    finder.usual_path = {*sys.path, *code.usual_path}

    if sys.orig_argv[-len(sys.argv) :] == sys.argv and code._reads.copy_for(sys.argv[0]):
        options = sys.orig_argv[1 : -len(sys.argv)]
        _replace_process([sys.executable, *options, "-c", _AS_MAIN, *sys.argv])


def _replace_process(command: list[str]) -> None:
    """Run a command in place of this process."""
    if sys.platform == "win32":  # there `execv` ends this process at once, and splits arguments at spaces
        os._exit(subprocess.call(command, close_fds=False))
    os.execv(command[0], command)
