"""Notice what a run writes into its project, and store it in the record.

No system tells who has written a file, and native libraries write past Python. So the rule goes by time: a
data file that changes while the run is alive is its output. A process of the run sees the change and notes
it in the record, which no process does for an edit after a kill.

In the user's own project only recorded files are followed, since a resume could roll back no others. In a
working copy every file is, since the cache may go with its machine.
"""

import contextlib
import logging
import os
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tune_resume._code.cache import cached, locked
from tune_resume._code.output.put_back import LARGEST_KEPT, copy_out, is_as_recorded, put_back
from tune_resume._code.tree import UNPACKED_NS, Tree, real_stat
from tune_resume._common.containment import contained
from tune_resume._record.output import Stamp, Version, Versions, newest_of, writer_name
from tune_resume._record.paths import stays_inside
from tune_resume._secrets import references

logger = logging.getLogger(__name__)

LOSS = "Files that the run writes into its project may not be kept in the record"
_SHORTEST_PAUSE_S = 0.02
_PAUSE_AFTER_FAILURE_S = 2.0
_PAUSE_PER_SCAN = 50  # so a large project, or a slow disk, is scanned less often
_PAUSE_PER_UPLOAD = 4
# Windows cannot replace a file that is open, so reading one at an arbitrary time could fail a trial.
_READS_AT_ANY_TIME = sys.platform != "win32"

Changes = dict[str, Stamp | None]  # None for a file that is gone


class Watch:
    """Follows the files of a tree in one folder, which is the user's project or a working copy."""

    def __init__(self, tree: Tree, folder: Path, versions: Versions, writer: str) -> None:
        self._tree = tree
        self._folder = folder
        self._writer = writer
        self._is_copy = folder != Path(tree.source.origin)
        self._noted = set(versions)  # the files that the record knows to be output
        self._followed = {*tree.data_files, *versions}
        self._seen: Changes = {}  # by the last scan
        self._settled: Changes = {}  # the same in the last two scans
        self._known: Changes = {}  # the stamps with which files need no storing
        if self._is_copy:
            self._known |= {name: (tree.source.files[name][0], UNPACKED_NS) for name in tree.data_files}
        else:
            self._known |= self._stamps()
        for name, version in versions.items():
            if version.state != "changed":
                self._known[name] = version.stamp

    def __bool__(self) -> bool:
        """Tell whether the folder has any file to follow."""
        return self._is_copy or bool(self._followed)

    def scan(self) -> Changes:
        """Return the files that differ from what is known of them."""
        now = self._stamps()
        changes = {
            name: now.get(name) for name in {*now, *self._known} if now.get(name) != self._known.get(name)
        }
        if None in changes.values() and not self._is_in_place():  # it was moved or deleted as a whole
            changes = {}
        self._settled = dict(changes.items() & self._seen.items())
        self._seen = changes
        return changes

    def store_settled(self) -> None:
        """Note the last scan's changes in the record, and store the files that have stopped changing."""
        self.store(self._settled if _READS_AT_ANY_TIME else {})

    def store(self, changes: Changes) -> None:
        """Note the last scan's changes in the record, and store the files in `changes`."""
        unnoted = {name for name in self._tree.data_files - self._noted if self._seen.get(name)}
        if not (unnoted or changes):
            return

        stored = self._tree.output
        home = cached("output", self._tree.working_name, lambda folder: None)
        with locked(home.with_name(f"{home.name}-writer")), tempfile.TemporaryDirectory(dir=home) as path:
            scratch = Path(path)
            notes = stored.notes()
            newest = newest_of(notes)
            own = notes.pop(self._writer, {})

            # The note comes first, since a kill may follow at once and a file may take long to store.
            if first := unnoted - newest.keys():
                own |= {name: Version("changed", self._writer, time.time_ns()) for name in first}
                stored.write_note(self._writer, own, scratch)
            self._noted |= unnoted

            done = {name for name in changes if name in newest and newest[name].stamp == changes[name]}
            if due := {name: stamp for name, stamp in changes.items() if name not in done}:
                done |= self._store_due(due, own, newest_of(notes), scratch)
        self._known |= {name: changes[name] for name in done}

    def _store_due(self, due: Changes, own: Versions, others: Versions, scratch: Path) -> set[str]:
        """Store files and this writer's note. Return the names of the files that did not change meanwhile."""
        stored = self._tree.output
        copies = scratch / "files"
        storable = [name for name, stamp in due.items() if self._is_storable(name, stamp)]
        copy_out(storable, self._folder, copies)

        were_stored = _stored_names(own)
        stats = {name: _stat(self._folder / name) for name in due}
        done = {name for name in due if _stamp(stats[name]) == due[name]}
        for name in done:
            stat = stats[name]
            if stat is None and name not in others and name not in self._tree.data_files:  # came and went
                own.pop(name, None)
            elif stat is None:
                own[name] = Version("deleted", self._writer, time.time_ns())
            elif name not in others and is_as_recorded(copies, self._tree.source, name):  # only touched
                own.pop(name, None)
                self._noted.discard(name)
            else:
                own[name] = self._store_file(name, stat, copies / name)

        stored.write_note(self._writer, own, scratch)
        for name in were_stored - _stored_names(own):
            stored.folder.delete(f"{self._writer}/{name}")
        return done

    def _is_storable(self, name: str, stamp: Stamp | None) -> bool:
        if stamp is None or not name.isprintable():  # the storage takes only names that are Unicode
            return False
        return self._is_copy or stamp[0] <= LARGEST_KEPT

    def _store_file(self, name: str, stat: os.stat_result, copy: Path) -> Version:
        details = (self._writer, max(stat.st_mtime_ns, stat.st_ctime_ns), stat.st_size, stat.st_mtime_ns)
        if not copy.exists():
            return Version("changed", *details)
        self._tree.output.put(copy, f"{self._writer}/{name}")
        return Version("stored", *details)

    def _stamps(self) -> dict[str, Stamp]:
        names = self._names_in_copy() if self._is_copy else self._followed
        stamps = {name: _stamp(_stat(f"{self._folder}/{name}")) for name in names}
        return {name: stamp for name, stamp in stamps.items() if stamp}

    def _names_in_copy(self, prefix: str = "") -> Iterator[str]:
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder / prefix) as entries:
            for entry in entries:
                name = prefix + entry.name
                if entry.name == "__pycache__" or entry.name.startswith(".tune_resume-"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    yield from self._names_in_copy(f"{name}/")
                elif entry.is_file(follow_symlinks=False) and self._may_be_output(name):
                    yield name

    def _may_be_output(self, name: str) -> bool:
        return name in self._followed or (name not in self._tree.source.files and stays_inside(name))

    def _is_in_place(self) -> bool:
        """Tell whether the folder still has some of the project. A run does not delete its own code."""
        names = self._tree.source.files.keys() - self._tree.data_files or self._tree.source.files
        return any(os.path.lexists(self._folder / name) for name in names)


class OutputWatcher:
    """Stores an attempt's output from one process, when it is asked to and in the background."""

    def __init__(self, trees: Sequence[Tree], attempt: int) -> None:
        self._trees = trees
        self._attempt = attempt
        self._writer = writer_name(attempt)
        watches = (self._watch_project(tree) for tree in trees if tree.at_origin)
        self._in_projects = list(filter(None, watches))
        self._in_copies: dict[Tree, Watch] = {}
        self._secrets = references.current()  # each thread has its own
        self._mutex = threading.Lock()
        self._closed = threading.Event()

    def start_thread(self) -> None:
        """Keep storing in the background until `close`, if there is anything to follow."""
        if self._in_projects or not all(tree.at_origin for tree in self._trees):
            threading.Thread(target=self._run_thread, name="tune_resume-output", daemon=True).start()

    def store(self) -> None:
        """Store all that has changed, before returning."""
        with contained(LOSS), self._mutex, references.using(self._secrets):
            for watch in self._watches():
                watch.store(watch.scan())

    def close(self) -> None:
        self._closed.set()
        self.store()

    def _watch_project(self, tree: Tree) -> Watch:
        """Put the output of earlier attempts into the project, and begin to follow its files."""
        project = Path(tree.source.origin)
        versions = tree.output.newest() if tree.has_output else {}
        earlier = {name: version for name, version in versions.items() if version.attempt < self._attempt}
        if earlier:
            put_back(project, tree.source, tree.output, earlier)
        return Watch(tree, project, versions, self._writer)

    def _watches(self) -> list[Watch]:
        for tree in self._trees:
            if tree.has_working_copy and tree not in self._in_copies:
                self._in_copies[tree] = Watch(tree, tree.working_copy(), tree.output.newest(), self._writer)
        return [*self._in_projects, *self._in_copies.values()]

    def _run_thread(self) -> None:
        pause_s = _SHORTEST_PAUSE_S
        while not self._closed.wait(pause_s):
            try:
                pause_s = max(self._scan_and_store(), _SHORTEST_PAUSE_S)
            except Exception as error:  # `store` warns of what is still wrong when it counts
                logger.debug("Storing the output failed: %s", error)
                pause_s = _PAUSE_AFTER_FAILURE_S

    def _scan_and_store(self) -> float:
        """Store the files that have stopped changing, and return how long to pause."""
        with self._mutex, references.using(self._secrets):
            watches = self._watches()
            began = time.perf_counter()
            for watch in watches:
                watch.scan()
            scanned = time.perf_counter()
            for watch in watches:
                watch.store_settled()
            return _PAUSE_PER_SCAN * (scanned - began) + _PAUSE_PER_UPLOAD * (time.perf_counter() - scanned)


def _stored_names(versions: Versions) -> set[str]:
    return {name for name, version in versions.items() if version.state == "stored"}


def _stat(path: str | Path) -> os.stat_result | None:
    try:
        return real_stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _stamp(stat: os.stat_result | None) -> Stamp | None:
    return (stat.st_size, stat.st_mtime_ns) if stat else None
