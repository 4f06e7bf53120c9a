"""Reads the journal, and defines the lines and files that it consists of.

An entry is one line: a CRC-32, the entry's number, and its events as JSON. So it is whole or absent.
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
_CACHED_FILES = 4
_NO_END = 1 << 62  # higher than the number of any entry


class Entry(NamedTuple):
    """The events of one commit."""

    attempt: int
    number: int
    elapsed_s: float
    events: list[Event]


class JournalFile(NamedTuple):
    """A file of the journal, with the entries that its name promises."""

    name: str
    is_loose: bool  # not yet packed with its neighbours
    attempt: int
    first: int
    last: int
    size: int


def line_of(number: int, elapsed_s: float, events: list[str]) -> bytes:
    """Return the line of an entry whose events are JSON already."""
    body = f'{number} {{"elapsed_s":{elapsed_s:.3f},"facts":[{",".join(events)}]}}'.encode()
    return _checksum(body) + b" " + body + b"\n"


def list_files(record: Record) -> list[JournalFile]:
    """Return the journal's files, in the order of their names."""
    files = []
    for name, size in sorted(record.journal.sizes().items()):
        if match := _FILE.fullmatch(name):
            files.append(JournalFile(name, bool(match[1]), int(match[2]), int(match[3]), int(match[4]), size))
    return files


class JournalReader:
    """The whole entries of a journal that come `after` one number and go `up_to` another, in order.

    `last` is the highest number, `lost` counts the gaps, and `files` has each file's size and CRC-32.
    """

    def __init__(self, record: Record, after: int = 0, up_to: int = _NO_END) -> None:
        self._lines: dict[int, tuple[int, bytes]] = {}  # number -> attempt and JSON
        self._promised = 0  # the entries below this number were written whole, as the files' names show
        while not self._read_files(record, range(after + 1, up_to + 1)):
            pass

        self.last = max([after, *self._lines, record.latest.first_entry - 1])
        baselines = [attempt.first_entry for attempt in record.attempts if attempt.baseline]
        # A kill can tear the very last write. Any other entry that is missing was damaged afterwards.
        expected = range(max([after + 1, *baselines]), max(self.last + 1, self._promised))
        self.lost = len(expected) - sum(number in expected for number in self._lines)

    def _read_files(self, record: Record, wanted: range) -> bool:
        """Read every file. Returns False if a live driver packed some of the files meanwhile."""
        listed = list_files(record)
        files = [file for file in listed if file.last >= wanted.start and file.first < wanted.stop]
        with ThreadPoolExecutor(1 if record.journal.is_local else 16) as pool:
            contents = list(pool.map(lambda file: record.journal.read(file.name, _LARGEST_FILE), files))

        spans = _spans(record)
        self.files: dict[str, tuple[int, int]] = {}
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
        """The bytes of JSON in the entries."""
        return sum(len(text) for _, text in self._lines.values())

    def __iter__(self) -> Iterator[Entry]:
        lines = counted("Reading the journal's entries", sorted(self._lines.items()))
        return (_entry(attempt, number, text) for number, (attempt, text) in lines)


class EntryFinder:
    """Reads single entries from `files`, which no driver changes any more."""

    def __init__(self, record: Record, files: Collection[JournalFile]) -> None:
        self._record = record
        self._files = files
        self._spans = _spans(record)
        self._entries_in = functools.lru_cache(_CACHED_FILES)(self._read)
        self._recent: list[JournalFile] = []

    def events_of(self, number: int) -> list[Event]:
        """Return an entry's events. Raises `DamagedRecord` if its file no longer has it."""
        for files in (self._recent, self._files):  # a long list is searched once for each file, not entry
            for file in files:
                may_have_it = file.first <= number <= file.last and number in self._spans[file.attempt]
                if may_have_it and (entry := self._entries_in(file)(number)):
                    self._recent = [file]
                    return entry.events
        raise DamagedRecord(
            f"Entry {number} of the journal in {self._record.journal} is damaged. Copy the journal from a "
            f"backup, or delete the cache {self._record.summaries}, so that the damage is passed over."
        )

    def _read(self, file: JournalFile) -> Callable[[int], Entry | None]:
        """Read a file, and return a function that parses one of its entries on demand."""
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
    spans = {}
    end = _NO_END
    for attempt in reversed(record.attempts):
        spans[attempt.number] = range(attempt.first_entry, end)
        end = attempt.first_entry
    return spans


def _lines_in(file: JournalFile, data: bytes | None) -> dict[int, bytes]:
    """Return a file's lines by their numbers, unchecked."""
    if not data:
        return {}
    if file.name.endswith(PACKED):
        data = decompressed(data, _LARGEST_FILE)
    lines = {}
    for line in data.split(b"\n"):
        number = line[9:30].partition(b" ")[0]  # after the checksum
        if number.isdigit():
            lines[int(number)] = line
    return lines


def _checked(line: bytes) -> bytes | None:
    """Return the JSON of a line, or None if its checksum is wrong."""
    checksum, _, body = line.partition(b" ")
    return body.partition(b" ")[2] if body and checksum == _checksum(body) else None


_decode = json.JSONDecoder().raw_decode  # json.loads would look for an encoding and for padding


def _entry(attempt: int, number: int, text: bytes) -> Entry:
    body, _ = _decode(text.decode())
    return Entry(attempt, number, body["elapsed_s"], from_json(body["facts"]))


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
