"""Remembers which experiments an unfinished run of a command has started.

The list is one small file, with three copies that are read in this order:

1. The command's temporary folder has the one for its own restarts, which no other command can replace.
2. The first experiment's `storage_path` has the one that another machine can find.
3. This machine's cache has the one for a `storage_path` that differs at each start, as Hydra's does.
"""

import contextlib
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tune_resume._code.cache import private_folder
from tune_resume._code.invocation import named_variables
from tune_resume._common.containment import contained, ignored
from tune_resume._common.nested import from_known_fields
from tune_resume._experiment.progress import Progress
from tune_resume._record.folder import Folder, storage_errors
from tune_resume._record.record import LARGEST_NOTE, Record
from tune_resume._script.call_sites import Site
from tune_resume._script.exchange import Exchange, Request
from tune_resume._secrets.recognition import is_secret_name

logger = logging.getLogger(__name__)

_OF_SLURM = ("SLURM_ARRAY_TASK_ID", "SLURM_PROCID")  # these tell apart the tasks that have one command
_ROUNDS = 50_000  # of the key's hash, so that it gives away no password among the arguments


@dataclass(frozen=True)
class Entry:
    """An experiment of a run. A new field needs a default."""

    lines: str  # these two are its `Site`
    loops: str
    path: str  # on the filesystem that the script gives
    launch: int
    uid: str  # of its first attempt

    def record_in(self, storage: Folder) -> Record | None:
        """Return the experiment's record, unless it has been deleted. It may have moved with `storage`."""
        first_place = Folder(storage.filesystem, self.path)
        for folder in (storage / first_place.name, first_place):
            if newest := Record.read(folder):
                for record in (newest, *newest.others()):
                    if record.generation == self.launch and record.attempts[0].uid == self.uid:
                        return record
        return None


class Run:
    """The run of a command in a directory. `storage` is where its first experiment goes."""

    def __init__(self, exchange: Exchange, request: Request, directory: str, storage: Folder) -> None:
        self._name = f".tune_resume-run-{_key_of(request, directory)}.json"
        self._own = Folder.at(exchange.folder)
        self._storage = storage

        own = self._read(self._own)
        self.is_restart = own is not None
        self._entries: list[Entry] = own or []
        if not self.is_restart and not request.is_new:
            self._entries = next(filter(None, map(self._read, self._shared())), [])
        self._unclaimed = list(self._entries)
        self._retries_failed = bool({"resume_errored", "restart_errored"} & request.restore_options.keys())

    def claim(self, site: Site, storage: Folder, is_alike: Callable[[Record], bool]) -> Record | None:
        """Return the record of the experiment that the call at this site has started before, if any.

        In case its line has been edited, the next experiment counts too if `is_alike` accepts it.
        """
        entry = next((entry for entry in self._unclaimed if Site(entry.lines, entry.loops) == site), None)
        if not entry and self._unclaimed and self._unclaimed[0].loops == site.loops:
            record = self._unclaimed[0].record_in(storage)
            entry = self._unclaimed[0] if record and is_alike(record) else None
        if not entry:
            return None
        record = entry.record_in(storage)
        self._unclaimed.remove(entry)
        if record and not (entry == self._entries[-1] and self._is_given_up(record)):
            return record
        self._entries.remove(entry)
        return None

    def add(self, site: Site, record: Record) -> None:
        """Note an experiment that is about to run."""
        entry = Entry(*site, record.folder.root, record.generation, record.attempts[0].uid)
        known = [index for index, other in enumerate(self._entries) if other.uid == entry.uid]
        if known:
            self._entries[known[0]] = entry
        else:
            self._entries.append(entry)
        data = json.dumps(list(map(vars, self._entries))).encode()
        for folder in (self._own, *self._shared()):
            with contained("A later start of this command may not find this run"):
                folder.write(self._name, data)

    def forget(self) -> None:
        """Have the next start of the command begin a new run. A run that `--new` has begun since stays."""
        ours = {entry.uid for entry in self._entries}
        for folder in self._shared():
            with contained("The next start of this command may take this run for unfinished"):
                if ours & {entry.uid for entry in self._read(folder) or ()}:
                    folder.delete(self._name)

    def _shared(self) -> list[Folder]:
        """Return the folders with the copies that later commands read."""
        folders = [self._storage]
        with ignored():
            first = Folder(self._storage.filesystem, self._entries[0].path) if self._entries else None
            if first and first.exists():
                folders = [first.parent]
            folders.append(Folder.at(private_folder("runs")))
        return folders

    def _is_given_up(self, record: Record) -> bool:
        """Tell whether all trials had failed before this command. It is then most likely run with a fix."""
        if self.is_restart or self._retries_failed:
            return False
        progress = Progress.read(record.folder, record.generation, verify=False)
        has_any = any(trial.has_finished for trial in progress.experiment.trials.values())
        if progress.state != "failed" or has_any:
            return False
        logger.info("Every trial in %s has failed, so this is a new experiment.", record.folder)
        return True

    def _read(self, folder: Folder) -> list[Entry] | None:
        with storage_errors(folder):  # to start anew over an outage would lose the run
            data = folder.read(self._name, LARGEST_NOTE)
        with contextlib.suppress(
            ValueError, TypeError, AttributeError
        ):  # it is absent, or a kill has torn it
            return [from_known_fields(Entry, entry) for entry in json.loads(data or b"")]
        return None


def _key_of(request: Request, directory: str) -> str:
    """Return a digest of what makes two commands the same. Our own options are no part of that."""
    program = request.program
    if not request.is_module:
        program = os.path.relpath(os.path.realpath(Path(directory, program)), os.path.realpath(directory))
    if Path(directory).parent.name == "working_dir_files":  # Ray's copy for a job, named by its contents
        directory = Path(directory).name
    text = ascii([program, request.arguments, list(_variables())])
    return hashlib.pbkdf2_hmac("sha256", text.encode(), os.fsencode(directory), _ROUNDS, 8).hex()


def _variables() -> Iterator[tuple[str, str]]:
    yield from ((name, value) for name, value in named_variables() if not is_secret_name(name))
    yield from ((name, os.environ[name]) for name in _OF_SLURM if os.environ.get(name, "0") != "0")
