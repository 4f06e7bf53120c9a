"""The journal: numbered entries of events, each entry whole or absent.

An entry is one line with a checksum. It is first written as a file of its own, because object stores
cannot append, and later packed with its neighbours. Those share a folder, which takes few requests to delete.
"""

import json
import logging
import re
import time
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tune_resume._record.blobs import digest_of
from tune_resume._record.events import CallbacksSaved, Event, Snapshot, SnapshotSaved, from_json, to_json
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record

logger = logging.getLogger(__name__)

PACK_ENTRIES = 200
PACK_BYTES = 8 << 20
RETRY_AFTER_S = 1.0
_LARGEST_FILE = 1 << 30
_FILE = re.compile(r"(?:[\d-]+/)?(\d+)-(\d+)-(\d+)\.log")
_SUFFIXES: dict[type[Snapshot], str] = {SnapshotSaved: ".pkl", CallbacksSaved: "-callbacks.pkl"}


class Entry(NamedTuple):
    """The events of one commit."""

    attempt: int
    number: int
    elapsed_s: float
    events: list[Event]


class JournalReader:
    """The whole entries of a journal, in order. `last` is the highest number, and `lost` counts the gaps."""

    def __init__(self, record: Record) -> None:
        self._lines: dict[int, tuple[int, bytes]] = {}
        self._promised = 0
        ends = [attempt.first_entry for attempt in record.attempts[1:]]
        self._spans = {
            attempt.number: range(attempt.first_entry, end)
            for attempt, end in zip(record.attempts, [*ends, 1 << 62], strict=True)
        }
        while not self._read_files(record):
            pass
        self.last = max([*self._lines, record.latest.first_entry - 1])
        baselines = [attempt.first_entry for attempt in record.attempts if attempt.baseline]
        # A kill can tear the very last entry. Any other that is missing was damaged afterwards.
        expected = range(max(baselines, default=1), max(self.last + 1, self._promised))
        self.lost = len(expected) - sum(number in expected for number in self._lines)

    def _read_files(self, record: Record) -> bool:
        """Read every file. Returns False if a live driver packed some of the files meanwhile."""
        before = sorted(record.journal.sizes())
        files = [match for name in before if (match := _FILE.fullmatch(name))]
        with ThreadPoolExecutor(1 if record.journal.is_local else 16) as pool:
            contents = list(pool.map(lambda match: record.journal.read(match[0], _LARGEST_FILE), files))
        for match, data in zip(files, contents, strict=True):
            attempt, last = int(match[1]), int(match[3])
            span = self._spans.get(attempt, range(0))
            if last in span:
                self._promised = max(self._promised, last)
            for line in (data or b"").split(b"\n"):
                checksum, _, body = line.partition(b" ")
                number, _, text = body.partition(b" ")
                if body and checksum == _checksum(body) and number.isdigit() and int(number) in span:
                    self._lines[int(number)] = attempt, text
        return None not in contents or sorted(record.journal.sizes()) == before

    def __iter__(self) -> Iterator[Entry]:
        decode = json.JSONDecoder().raw_decode  # json.loads would look for an encoding and for padding
        for number, (attempt, text) in sorted(self._lines.items()):
            body, _ = decode(text.decode())
            yield Entry(attempt, number, body["elapsed_s"], from_json(body["facts"]))


def read_snapshot(record: Record, snapshot: Snapshot) -> bytes | None:
    """Return a snapshot's pickle, or None if it is missing or damaged."""
    data = record.snapshots.read(snapshot.name) or b""
    return data if digest_of(data) == snapshot.digest else None


class JournalWriter:
    """Adds an attempt's entries. It never raises over storage: a failed write goes out later."""

    def __init__(self, record: Record, elapsed_s: float, may_write: Callable[[], bool]) -> None:
        self._record = record
        self._may_write = may_write
        self._clock_zero = time.monotonic() - elapsed_s
        self._next = record.latest.first_entry
        self._events: list[str] = []
        self._unsent: list[bytes] = []
        self._unsent_snapshots: dict[type[Snapshot], tuple[str, bytes]] = {}
        self._unpacked: list[bytes] = []
        self._loose_files = 0
        stored = record.snapshots.names()
        self._snapshots = {
            kind: [name for name in stored if re.fullmatch(rf"\d+-\d+{re.escape(suffix)}", name)]
            for kind, suffix in _SUFFIXES.items()
        }
        self._retry_at: float | None = None
        self._housekeeper = ThreadPoolExecutor(1, "tune_resume-journal")

    @property
    def has_uncommitted(self) -> bool:
        return bool(self._events)

    @property
    def is_behind(self) -> bool:
        return bool(self._unsent)

    def add(self, event: Event, encoder: type[json.JSONEncoder] | None = None) -> None:
        self._events.append(json.dumps(to_json(event), cls=encoder, separators=(",", ":"), skipkeys=True))

    def drop_uncommitted(self) -> None:
        self._events.clear()

    def add_snapshot(self, kind: type[Snapshot], data: bytes) -> None:
        """Add a pickle in a file of its own. Only the newest two of each kind are kept."""
        name = f"{self._record.latest.number:06d}-{self._next:09d}{_SUFFIXES[kind]}"
        self._unsent_snapshots[kind] = name, data
        self.add(kind(name, digest_of(data)))

    def commit(self) -> None:
        elapsed = time.monotonic() - self._clock_zero
        body = f'{self._next} {{"elapsed_s":{elapsed:.3f},"facts":[{",".join(self._events)}]}}'.encode()
        self._unsent.append(_checksum(body) + b" " + body + b"\n")
        self._events.clear()
        self._next += 1
        self.retry()

    def retry(self) -> None:
        if self._unsent and time.monotonic() >= (self._retry_at or 0) and self._may_write():
            self._send()

    def close(self) -> None:
        if self._may_write():
            if self._unsent:
                self._send()
            if self._loose_files and not self._unsent:
                self._pack()
        self._housekeeper.shutdown()

    def _send(self) -> None:
        started = time.monotonic()
        folder = self._loose_folder(len(self._unpacked) + len(self._unsent))
        try:
            self._record.blobs.save()
            for name, data in self._unsent_snapshots.values():
                self._record.snapshots.write(name, data)
            folder.write(self._file_name(len(self._unsent)), b"".join(self._unsent))
        except Exception as error:  # a custom filesystem may raise anything
            if self._retry_at is None:
                logger.warning(
                    "Cannot write to %s (%s). Training goes on and the write is retried; "
                    "until it succeeds, a resume would start from earlier checkpoints.",
                    self._record.journal,
                    error,
                )
            # Slow failures, such as timeouts, must not take most of the driver's time.
            self._retry_at = time.monotonic() + max(RETRY_AFTER_S, 5 * (time.monotonic() - started))
            return
        if self._retry_at is not None:
            logger.warning("%s is writable again, and up to date.", self._record.journal)
        self._retry_at = None
        self._loose_files += 1
        self._unpacked += self._unsent
        self._unsent = []
        for kind, (name, _) in self._unsent_snapshots.items():
            kept = self._snapshots[kind]
            kept.append(name)
            while len(kept) > 2:
                self._housekeeper.submit(self._record.snapshots.delete, kept.pop(0))
        self._unsent_snapshots.clear()
        is_full = len(self._unpacked) >= PACK_ENTRIES or sum(map(len, self._unpacked)) >= PACK_BYTES
        if is_full and self._loose_files > 1:
            self._pack()

    def _pack(self) -> None:
        lines, self._unpacked, self._loose_files = self._unpacked, [], 0
        name, loose = self._file_name(len(lines)), self._loose_folder(len(lines))

        def replace_loose_files() -> None:  # if this fails they stay, and are read as before
            self._record.journal.write(name, b"".join(lines))
            loose.delete_tree()

        self._housekeeper.submit(replace_loose_files)

    def _loose_folder(self, entries: int) -> Folder:
        return self._record.journal / f"{self._record.latest.number:06d}-{self._next - entries:09d}"

    def _file_name(self, entries: int) -> str:
        return f"{self._record.latest.number:06d}-{self._next - entries:09d}-{self._next - 1:09d}.log"


def _checksum(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)
