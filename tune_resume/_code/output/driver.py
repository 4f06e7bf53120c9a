"""The driver's part in keeping a run's output, and its warnings about that output."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from tune_resume._code.output.put_back import LARGEST_KEPT, is_behind, keep_displaced
from tune_resume._code.output.watcher import LOSS, OutputWatcher
from tune_resume._code.recorded import Code
from tune_resume._code.tree import Tree
from tune_resume._common.containment import contained
from tune_resume._common.wording import listed, option

logger = logging.getLogger(__name__)

_MOST_NAMED = 15


@contextlib.contextmanager
def keeping_output(code: Code) -> Iterator[None]:
    """Put earlier output in its place, and store the new output until the block ends."""
    watcher = None
    with contained(LOSS):
        if code.output:
            for tree in code.trees:
                _prepare(tree, is_as_recorded=code.sources[tree.digest])
            watcher = OutputWatcher(code.trees, code.output.attempt)
            watcher.start_thread()
    try:
        yield
    finally:
        if watcher:
            watcher.close()
            with contained(LOSS):
                for tree in code.trees:
                    _say_where_output_is(tree)


def _prepare(tree: Tree, is_as_recorded: bool) -> None:
    _warn_of(
        "These files changed while the experiment ran, so they count as its output and keep their last "
        "version. If you edited one and the run should not see that, put it back and pass "
        f"{option('code', 'current')}.",
        sorted(map(tree.original, tree.rewritten)),
    )
    if not tree.at_origin:
        tree.working_copy()  # so that the watcher sees what this machine's workers write there
        unstored = sorted(
            name for name, version in tree.output.newest().items() if version.state == "changed"
        )
        _warn_of("The run had rewritten these files, and the record lacks their last version:", unstored)
    elif not is_as_recorded:
        _keep_edits(tree)


def _keep_edits(tree: Tree) -> None:
    """Store the data files that others have written, since a trial may replace them unread."""
    for name in tree.data_files - tree.rewritten:
        file = os.path.realpath(tree.original(name))
        if os.path.lexists(file) and os.lstat(file).st_size <= LARGEST_KEPT and not tree.is_intact(name):
            keep_displaced(Path(tree.source.origin), name, tree.output)


def _say_where_output_is(tree: Tree) -> None:
    """Name the stored files that the project on this machine does not have."""
    project = Path(tree.source.origin)
    names = [
        f"{version.writer}/{name}"
        for name, version in sorted(tree.output.newest().items())
        if version.state == "stored" and is_behind(project, tree.source, name, version)
    ]
    _warn_of(
        f"Trials wrote these into a copy of the project, and they are kept in {tree.output.folder}:", names
    )


def _warn_of(text: str, names: list[str]) -> None:
    if names:
        logger.warning("%s", listed(text, names, _MOST_NAMED))
