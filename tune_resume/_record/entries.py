"""The journal's entries, the files that hold them, and reading those.

An entry is one line with a checksum, so it is whole or absent.
"""

import functools
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tune_resume._common.progress import counted
from tune_resume._record.blobs import digest_of
from tune_resume._record.compression import decompressed
from tune_resume._record.events import Event, Snapshot, from_json
from tune_resume._record.record import Record
from tune_resume.errors import DamagedRecord

PACKED = ".pack"  # not ".zst", which pyarrow would unpack, or pack again, as it copies the file
_LARGEST_FILE = 1 << 30
_FILE = re.compile(r"([\d-]+/)?(\d+)-(\d+)-(\d+)\.(?:log|pack)")
_FILES_AT_HAND = 4


class Entry(NamedTuple):
    """The events of one commit."""

    attempt: int
    number: int
    elapsed_s: float
    events: list[Event]


class JournalFile(NamedTuple):
    """A file of the journal, with the entries that its name promises."""

    name: str
    is_loose: bool
    attempt: int
    first: int
    last: int
    size: int


def line_of(number: int, elapsed_s: float, events: list[str]) -> bytes:
    """Return the line of an entry whose events are JSON already."""
    body = f'{number} {{"elapsed_s":{elapsed_s:.3f},"facts":[{",".join(events)}]}}'.encode()
    return _checksum(body) + b" " + body + b"\n"


def list_files(record: Record) -> list[JournalFile]:
    matches = ((_FILE.fullmatch(name), size) for name, size in sorted(record.journal.sizes().items()))
    return [JournalFile(m[0], bool(m[1]), int(m[2]), int(m[3]), int(m[4]), size) for m, size in matches if m]


class JournalReader:
    """The whole entries of a journal that come `after` one number and go `up_to` another, in order.

    `last` is the highest number, `lost` counts the gaps, and `files` has each file's size and CRC-32.
    """

    def __init__(self, record: Record, after: int = 0, up_to: int | None = None) -> None:
        self._lines: dict[int, tuple[int, bytes]] = {}
        self._promised = 0
        self._wanted = range(after + 1, 1 << 62 if up_to is None else up_to + 1)
        self.files: dict[str, tuple[int, int]] = {}
        while not self._read_files(record):
            pass
        self.last = max([after, *self._lines, record.latest.first_entry - 1])
        baselines = [attempt.first_entry for attempt in record.attempts if attempt.baseline]
        # A kill can tear the very last write. Any other entry that is missing was damaged afterwards.
        expected = range(max([after + 1, *baselines]), max(self.last + 1, self._promised))
        self.lost = len(expected) - sum(number in expected for number in self._lines)

    def _read_files(self, record: Record) -> bool:
        """Read every file. Returns False if a live driver packed some of the files meanwhile."""
        listed, spans, wanted = list_files(record), _spans(record), self._wanted
        files = [file for file in listed if file.last >= wanted.start and file.first < wanted.stop]
        with ThreadPoolExecutor(1 if record.journal.is_local else 16) as pool:
            contents = list(pool.map(lambda file: record.journal.read(file.name, _LARGEST_FILE), files))
        self.files = {}
        for file, data in zip(files, contents, strict=True):
            span = spans.get(file.attempt, range(0))
            if file.last in span:
                self._promised = max(self._promised, file.first if file.is_loose else file.last)
            self.files[file.name] = len(data or b""), zlib.crc32(data or b"")
            for number, line in _lines_in(file, data).items():
                if number in span and number in wanted and (text := _checked(line)):
                    self._lines[number] = file.attempt, text
        return None not in contents or list_files(record) == listed

    @property
    def size(self) -> int:
        return sum(len(text) for _, text in self._lines.values())

    def __iter__(self) -> Iterator[Entry]:
        lines = counted("Reading the journal's entries", sorted(self._lines.items()))
        return (_entry(attempt, number, text) for number, (attempt, text) in lines)


class EntryFinder:
    """Reads single entries from `files`, which no driver changes any more."""

    def __init__(self, record: Record, files: Collection[JournalFile]) -> None:
        self._record, self._files, self._spans = record, files, _spans(record)
        self._entries_in = functools.lru_cache(_FILES_AT_HAND)(self._read)
        self._recent: list[JournalFile] = []

    def events_of(self, number: int) -> list[Event]:
        """Return an entry's events. Raises `DamagedRecord` if its file no longer has it."""
        for files in (self._recent, self._files):  # a long list is searched once for each file, not entry
            holders = [f for f in files if f.first <= number <= f.last and number in self._spans[f.attempt]]
            for file in holders:
                if entry := self._entries_in(file)(number):
                    self._recent = [file]
                    return entry.events
        raise DamagedRecord(
            f"Entry {number} of the journal in {self._record.journal} is damaged. Copy the journal from a "
            f"backup, or delete the cache {self._record.summaries}, so that the damage is passed over."
        )

    def _read(self, file: JournalFile) -> Callable[[int], Entry | None]:
        lines = _lines_in(file, self._record.journal.read(file.name, _LARGEST_FILE))

        @functools.cache
        def entry(number: int) -> Entry | None:
            text = _checked(lines.get(number, b""))
            return _entry(file.attempt, number, text) if text else None

        return entry


def read_snapshot(record: Record, snapshot: Snapshot) -> bytes | None:
    """Return a snapshot's pickle, or None if it is missing or damaged."""
    data = record.snapshots.read(snapshot.name) or b""
    return data if digest_of(data) == snapshot.digest else None


def _spans(record: Record) -> Mapping[int, range]:
    """Return the numbers that each attempt may write. A driver that was displaced can write later ones."""
    ends = [*(attempt.first_entry for attempt in record.attempts[1:]), 1 << 62]
    return {a.number: range(a.first_entry, end) for a, end in zip(record.attempts, ends, strict=True)}


def _lines_in(file: JournalFile, data: bytes | None) -> dict[int, bytes]:
    """Return a file's lines by their numbers, unchecked."""
    text = decompressed(data, _LARGEST_FILE) if data and file.name.endswith(PACKED) else data or b""
    numbered = ((line[9:30].partition(b" ")[0], line) for line in text.split(b"\n"))
    return {int(number): line for number, line in numbered if number.isdigit()}


def _checked(line: bytes) -> bytes | None:
    checksum, _, body = line.partition(b" ")
    return body.partition(b" ")[2] if body and checksum == _checksum(body) else None


_decode = json.JSONDecoder().raw_decode  # json.loads would look for an encoding and for padding


def _entry(attempt: int, number: int, text: bytes) -> Entry:
    body, _ = _decode(text.decode())
    return Entry(attempt, number, body["elapsed_s"], from_json(body["facts"]))


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
