"""Trials of several launches can ask for the same folder. Tune would then mix their files."""

import functools

from tune_resume._checkpoints.names import PIECES, index_of
from tune_resume._checkpoints.set_aside import last_kept_in_place, set_aside, stale_after
from tune_resume._experiment.launches import owners_of_folders
from tune_resume._logs.files import logs_in
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record

_TUNES_OTHER_FILES = ("params.json", "params.pkl", "error.txt", "error.pkl")


class SharedFolders:
    """Clears trials' folders for the launch of `record`, in such a way that the others can still resume."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self._folder = Folder(
            record.folder.filesystem, record.folder.root
        )  # as it is stored, whichever launch owns its files

    def clear(self, trial: str) -> int:
        """Clear a trial's folder of Tune's files. Returns the number after which its checkpoints come."""
        stored = self._folder / trial
        names = stored.names()
        others = [f"{trial}/{name}" for name in names if name in _TUNES_OTHER_FILES]
        small = [*logs_in(self._folder, trial), *others]
        if not stored.is_local:  # the other launch writes these again from its journal
            files = stored.sizes()
            checkpoints = stale_after(-1, files, in_place=True)
            for name in (*small, *(f"{trial}/{name}" for name in checkpoints)):
                set_aside(self._record, name)
            return last_kept_in_place(files, checkpoints)

        owner = self._owners.get(trial)
        saved = [f"{trial}/{name}" for name in names if index_of(name) >= 0 or name == PIECES]
        for name in (*saved, *small):
            self._folder.move(name, owner.displaced if owner else self._record.replaced)
        return -1

    def take_back(self) -> None:
        """Put this launch's files back where another launch has displaced them."""
        displaced = self._record.displaced
        for trial in displaced.names():
            if trial in self._owners:
                self.clear(trial)
            for name in (displaced / trial).names():
                self._folder.move(f"{trial}/{name}", self._record.replaced)  # which nobody owns
                displaced.move(f"{trial}/{name}", self._folder)
            (displaced / trial).delete_tree()

    @functools.cached_property
    def _owners(self) -> dict[str, Record]:
        return owners_of_folders(self._record)
