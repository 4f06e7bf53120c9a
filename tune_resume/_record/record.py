"""`Record` owns the names of the record's files and folders. `docs/dev/record.md` describes the layout."""

from __future__ import annotations

import contextlib
import json
import numbers
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.displaced import with_displaced_trials
from tune_resume._record.folder import Folder, storage_errors
from tune_resume.errors import DamagedRecord, IncompatibleRecord, ResumeError

FORMAT = 3
RECORD = "tune_resume"
BLOBS = f"{RECORD}/blobs"
_MANIFEST = "manifest.json"
_SPARE_MANIFEST = "manifest.new.json"  # stands in while that of an older format is written over
_CURRENT = "current.json"  # names the launch that ran last, where that is not the newest
_REPLACED = "replaced"
FORKING = "forking"  # a file that is there from the first write of a fork until after its manifest
LARGEST_NOTE = 1 << 20  # the manifest and the lease
_LARGEST_ATTEMPT = 64 << 20


@dataclass
class Record:
    """The files that we keep of one experiment. A folder that was launched into again holds several."""

    folder: Folder  # the experiment's
    generation: int  # the number of its launch
    attempts: list[Attempt] = field(default_factory=list)
    other_launches: list[int] = field(default_factory=list)  # their generations

    def __post_init__(self) -> None:
        self.blobs = Blobs(self.folder / BLOBS)  # shared by all launches
        self._own_path = f"{RECORD}/experiment-{self.generation}"
        self._own = self.folder / self._own_path
        self.journal = self._own / "journal"
        self.snapshots = self._own / "snapshots"
        self.summaries = self._own / "summaries"
        # Where the launch's trial folders wait while another launch uses their names.
        self.displaced = self._own / "displaced"
        # The folder, within the experiment, of the random states that the trials' set-ups start from.
        self.starts = f"{self._own_path}/starts"

    @classmethod
    def new(cls, experiment: Folder) -> Record:
        """Return an empty record for the next launch into a folder. Nothing is written until `add`."""
        generations = _generations((experiment / RECORD).names())
        return cls(experiment, max(generations, default=0) + 1, other_launches=generations)

    @classmethod
    def read(cls, experiment: Folder, launch: int | None = None) -> Record | None:
        """Return the record of a launch, by default the one that ran last. None if none was completed."""
        if launch is not None and (not isinstance(launch, numbers.Integral) or isinstance(launch, bool)):
            raise ResumeError(f"launch={launch!r} is no number. Pass one that `tune-resume status` lists.")
        with storage_errors(experiment):
            record = cls._read(experiment, launch)
            if launch is not None and not record:
                raise _no_such_launch(experiment, launch)
            return record

    @classmethod
    def _read(cls, experiment: Folder, launch: int | None) -> Record | None:
        folder = experiment / RECORD
        has_manifest = _format_in(folder, _MANIFEST) or _format_in(folder, _SPARE_MANIFEST)
        names = folder.names()
        if not has_manifest and FORKING in names:
            raise DamagedRecord(
                f"{experiment} is a fork that was cut short, or is still being written. "
                "Delete the folder and fork again."
            )

        candidates = _by_last_run(folder, names) if launch is None else [int(launch)]
        for generation in candidates:
            others = [other for other in _generations(names) if other != generation]
            record = cls(experiment, generation, other_launches=others)
            record._read_attempts()
            if record.attempts and has_manifest:
                if others:
                    record.folder = with_displaced_trials(experiment, record.displaced)
                return record
            if record.journal.names():
                raise _damaged(folder, _MANIFEST)
        if has_manifest and launch is None:
            raise _damaged(folder, "experiment-*/attempts")
        return None

    def others(self) -> Iterator[Record]:
        """Yield the records of the folder's other launches. One that is damaged must not stop this one."""
        for generation in self.other_launches:
            with contextlib.suppress(DamagedRecord):
                if record := self._read(Folder(self.folder.filesystem, self.folder.root), generation):
                    yield record

    @property
    def latest(self) -> Attempt:
        return self.attempts[-1]

    @property
    def replaced(self) -> Folder:
        """Where this attempt's repairs put the files that they would otherwise destroy."""
        return self._own / _REPLACED / str(self.latest.number)

    def all_replaced(self) -> list[Folder]:
        """Return where the repairs of this experiment, and of earlier ones in its folder, have put files."""
        generations = sorted([self.generation, *self.other_launches])
        return [Record(self.folder, generation)._own / _REPLACED for generation in generations]

    def files_in_use(self) -> list[str]:
        """Return the files that a resume reads, by their names within the experiment."""
        own = self._own_path
        folders = BLOBS, f"{own}/attempts", f"{own}/journal", f"{own}/snapshots"
        files = [f"{folder}/{name}" for folder in folders for name in (self.folder / folder).sizes()]
        return [*files, f"{RECORD}/{_MANIFEST}"]

    def next_number(self) -> int:
        """Return the number for the next attempt."""
        return self.latest.number + 1 if self.attempts else 1

    def add(self, attempt: Attempt) -> None:
        """Store an attempt: its blobs first and the manifest last, so that a record is whole or absent."""
        folder = self.folder / RECORD
        old_format = _format_in(folder, _MANIFEST)
        self.blobs.save()
        self._own.write(_attempt_file(attempt.number), attempt.to_json())

        if old_format != FORMAT:
            manifest = json.dumps({"format": FORMAT}).encode()
            if old_format:
                folder.write(_SPARE_MANIFEST, manifest)
            folder.write(_MANIFEST, manifest)
            if old_format or self.attempts:
                folder.delete(_SPARE_MANIFEST)

        if self.attempts and self.other_launches:
            newest = max(self.generation, *self.other_launches)
            folder.write(_CURRENT, json.dumps({"launch": self.generation, "newest": newest}).encode())
        self.attempts.append(attempt)

    def set_aside(self, name: str) -> None:
        """Move a file or folder of the experiment into the record, where a repair would destroy it."""
        self.folder.move(name, self.replaced)

    def _read_attempts(self) -> None:
        folder = self._own / "attempts"
        for name in folder.names():
            if folder.is_folder(name):
                raise DamagedRecord(
                    f"{folder / name} is a folder, where the record has only files. Move it away."
                )
            attempt = Attempt.from_json(folder.read(name, _LARGEST_ATTEMPT) or b"")
            if attempt and _attempt_file(attempt.number) == f"attempts/{name}":
                self.attempts.append(attempt)

        # An unreadable attempt that journaled nothing was only cut short by a kill.
        journaled = {int(match[1]) for name in self.journal.names() if (match := re.match(r"(\d+)-", name))}
        if lost := journaled - {attempt.number for attempt in self.attempts}:
            raise _damaged(self._own, _attempt_file(max(lost)))


def _attempt_file(number: int) -> str:
    return f"attempts/{number:06d}.json"


def _generations(names: list[str]) -> list[int]:
    return sorted(int(match[1]) for name in names if (match := re.fullmatch(r"experiment-(\d+)", name)))


def _by_last_run(folder: Folder, names: list[str]) -> list[int]:
    """Return the generations, newest first. An older one leads if it was resumed after the newest launch."""
    generations = _generations(names)[::-1]
    if _CURRENT in names:
        with contextlib.suppress(ValueError, TypeError, LookupError):  # a kill has torn it
            current = json.loads(folder.read(_CURRENT, LARGEST_NOTE) or b"")
            if current["newest"] == generations[0]:
                generations.sort(key=lambda generation: generation != current["launch"])
    return generations


def _no_such_launch(experiment: Folder, launch: int) -> ResumeError:
    record = Record.read(experiment)
    choices = "It has no record, so leave that out."
    if record:
        known = sorted(other.generation for other in (record, *record.others()))
        choices = f"Choose from {', '.join(map(str, known))}."
    return ResumeError(f"{experiment} has no launch {launch}. {choices}")


def _format_in(folder: Folder, manifest: str) -> int | None:
    """Return the format that a manifest states, or None if the manifest is missing or torn."""
    data = folder.read(manifest, LARGEST_NOTE)
    try:
        version = int(json.loads(data or b"")["format"])
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
    if version > FORMAT:
        raise IncompatibleRecord(
            f"{folder} has record format {version}, and this tune_resume reads formats up to {FORMAT}. "
            "A newer release wrote it: upgrade tune_resume."
        )
    return version


def _damaged(folder: Folder, name: str) -> DamagedRecord:
    return DamagedRecord(
        f"The record is damaged: {folder / name} is missing or unreadable. Copy it from a backup, or move "
        f"the folder '{RECORD}' away to resume from Ray's own state with this process's code."
    )
