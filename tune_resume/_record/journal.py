"""Writes the journal.

Entries first go into files of their own, because object stores cannot append, and are later packed with their
neighbours and compressed. The loose files share a folder, which takes few requests to delete.
"""

import json
import logging
import posixpath
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from tune_resume._record.blobs import digest_of
from tune_resume._record.compression import compressed
from tune_resume._record.entries import PACKED, line_of
from tune_resume._record.events import CallbacksSaved, Event, SearcherSaved, Snapshot, SnapshotSaved, to_json
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._secrets import references
from tune_resume._secrets.events import with_hidden_pickles, with_hidden_texts

logger = logging.getLogger(__name__)

PACK_ENTRIES = 200
PACK_BYTES = 1 << 20  # one row is read by reading its whole pack
RETRY_AFTER_S = 1.0
SUMMARY_WAIT_FACTOR = 20  # a summary waits this many times the last one's overhead
_SUFFIXES: dict[type[Snapshot], str] = {
    SnapshotSaved: ".pkl",
    CallbacksSaved: "-callbacks.pkl",
    SearcherSaved: "-searcher.pkl",
}

_Pickles = dict[type[Snapshot], tuple[str, bytes]]  # the newest of each kind, with the name of its file


class JournalWriter:
    """Adds an attempt's entries. It never raises over storage: a failed write goes out later.

    `summarize` is called in another thread, with the number of an entry up to which the files are final.
    It returns the seconds that it would have taken with no new entries.
    """

    def __init__(
        self,
        record: Record,
        elapsed_s: float,
        may_write: Callable[[], bool],
        summarize: Callable[[int], float] = lambda up_to: 0,
    ) -> None:
        self._record = record
        self._may_write = may_write
        self._summarize = summarize
        self._secrets = references.current()
        self._clock_zero = time.monotonic() - elapsed_s
        self.next_entry = record.latest.first_entry
        self.write_s = 0.0  # what the last write took

        # Added, and not yet committed.
        self.uncommitted_bytes = 0
        self._events: list[str] = []
        self._new_snapshots: _Pickles = {}

        # Committed, and not yet stored.
        self._unsent_lock = threading.Lock()
        self._unsent: list[bytes] = []
        self._unsent_snapshots: _Pickles = {}

        # Stored.
        self._send_lock = threading.RLock()
        self._stored = self._packed = self._summarized = self.next_entry - 1  # the last such entries
        self._unpacked: list[bytes] = []
        self._unflushed: list[str] = []  # by their names within the experiment
        self._must_list_files = True  # as `_unflushed` does not have them all
        stored = record.snapshots.names()
        self._snapshots = {
            kind: [name for name in stored if re.fullmatch(rf"\d+-\d+{re.escape(suffix)}", name)]
            for kind, suffix in _SUFFIXES.items()
        }

        self._retry_at = 0.0  # or, while the storage fails, the time of the next try
        self._summary_at = 0.0
        self._sender = ThreadPoolExecutor(1, "tune_resume-journal")
        self._sends: list[Future[None]] = []
        self._packer = ThreadPoolExecutor(1, "tune_resume-packing")

    @property
    def has_uncommitted(self) -> bool:
        return bool(self._events)

    @property
    def is_behind(self) -> bool:
        """Whether committed entries are yet to be stored."""
        return bool(self._unsent)

    def has_stored(self, entry: int) -> bool:
        return entry <= self._stored

    def is_worth_waiting_for(self, entry: int) -> bool:
        """Tell whether an entry is yet to be stored, and the storage works."""
        return not self.has_stored(entry) and not self._retry_at

    def add(self, event: Event, encoder: type[json.JSONEncoder] | None = None) -> None:
        """Add an event to the next entry, with its secrets hidden."""
        fields = to_json(event)
        if self._secrets.hides_any:
            fields = with_hidden_pickles(fields, self._secrets.hide)
        text = json.dumps(fields, cls=encoder, separators=(",", ":"), skipkeys=True)
        if self._secrets.keys.occur_in(text.encode()):
            text = json.dumps(with_hidden_texts(json.loads(text), self._secrets), separators=(",", ":"))
        self._events.append(text)
        self.uncommitted_bytes += len(text)

    def drop_uncommitted(self) -> None:
        self._events = []
        self._new_snapshots = {}
        self.uncommitted_bytes = 0

    def add_snapshot(self, kind: type[Snapshot], data: bytes) -> None:
        """Add a pickle in a file of its own. Only the newest two of each kind are kept."""
        name = self._name_for(self.next_entry) + _SUFFIXES[kind]
        self._new_snapshots[kind] = name, data
        self.add(kind(name, digest_of(data)))

    def commit(self, *, in_background: bool = False) -> None:
        """Make an entry of what was added. The entries that wait in the background share one write."""
        line = line_of(self.next_entry, time.monotonic() - self._clock_zero, self._events)
        with self._unsent_lock:
            self._unsent.append(line)
            self._unsent_snapshots |= self._new_snapshots
        self.drop_uncommitted()
        self.next_entry += 1
        if in_background:
            self.send_in_background()
        else:
            self._send_if_due()

    def send_in_background(self) -> None:
        """Store the committed entries in another thread, unless a failed write is not yet due again."""
        self._sends = [send for send in self._sends if not send.done()]
        if self._unsent and len(self._sends) < 2 and time.monotonic() >= self._retry_at:
            self._sends.append(self._sender.submit(self._send_if_due))

    def wait(self, timeout_s: float | None = None) -> None:
        """Wait for the writes in the background, unless the storage is failing."""
        if not self._retry_at:
            wait(self._sends, timeout_s)

    def flush(self) -> None:
        """Make the stored entries, and all that a resume needs to use them, outlast a power cut."""
        folder = self._record.folder
        if not folder.is_local:
            return
        with self._send_lock:
            if self._must_list_files:
                self._unflushed += self._record.files_in_use()
                self._must_list_files = False
            folder.flush(self._unflushed)
            self._unflushed = []

    def summarize_earlier_attempts(self) -> None:
        """Write the summary of the entries before this attempt, in the background."""
        self._packer.submit(self._summarize, self._record.latest.first_entry - 1)

    def close(self) -> None:
        """Store, pack and summarize the committed entries, unless another driver has taken over."""
        self._sender.shutdown()
        if self._may_write():
            self._send()
            if self._unpacked and not self._unsent:
                self._pack()
        self._packer.shutdown()
        if self._may_write():
            self._summarize_packs()

    def _send_if_due(self) -> None:
        while self._unsent and time.monotonic() >= self._retry_at and self._may_write():
            if not self._send():
                return

    def _send(self) -> bool:
        """Store the committed entries in one file, and return whether that worked."""
        with self._send_lock:
            with self._unsent_lock:
                lines = list(self._unsent)
                snapshots = dict(self._unsent_snapshots)
            if not lines or not self._write(lines, snapshots):
                return False

            self._stored += len(lines)
            self._unpacked += lines
            with self._unsent_lock:
                del self._unsent[: len(lines)]
                for kind, sent in snapshots.items():
                    if self._unsent_snapshots[kind] is sent:  # or else a newer one came meanwhile
                        del self._unsent_snapshots[kind]

            for kind, (name, _) in snapshots.items():
                kept = self._snapshots[kind]
                kept.append(name)
                while len(kept) > 2:
                    self._packer.submit(self._record.snapshots.delete, kept.pop(0))
            if len(self._unpacked) >= PACK_ENTRIES or sum(map(len, self._unpacked)) >= PACK_BYTES:
                self._pack()
            return True

    def _write(self, lines: list[bytes], snapshots: _Pickles) -> bool:
        started = time.monotonic()
        try:
            self._must_list_files |= bool(self._record.blobs.unsaved)
            self._record.blobs.save()
            for name, data in snapshots.values():
                self._write_file(self._record.snapshots, name, data)
            name = self._name_for(self._stored + 1, self._stored + len(lines)) + ".log"
            self._write_file(self._loose_folder(), name, b"".join(lines))
        except Exception as error:  # a custom filesystem may raise anything
            if not self._retry_at:
                logger.warning(
                    "Cannot write to %s (%s). Training goes on and the write is retried; "
                    "until it succeeds, a resume would start from earlier checkpoints.",
                    self._record.journal,
                    error,
                )
            # Slow failures, such as timeouts, must not take most of the driver's time.
            self._retry_at = time.monotonic() + max(RETRY_AFTER_S, 5 * (time.monotonic() - started))
            return False
        if self._retry_at:
            logger.warning("%s is writable again, and up to date.", self._record.journal)
        self._retry_at = 0
        self.write_s = time.monotonic() - started
        return True

    def _write_file(self, folder: Folder, name: str, data: bytes) -> None:
        folder.write(name, data)
        if folder.is_local:
            self._unflushed.append(posixpath.relpath(folder.path(name), self._record.folder.root))

    def _pack(self) -> None:
        """Replace the loose files with one compressed file, in the background."""
        loose = self._loose_folder()
        lines = self._unpacked
        last = self._stored
        name = self._name_for(last - len(lines) + 1, last) + PACKED
        self._unpacked = []
        self._unflushed = []
        self._must_list_files = True

        def replace_loose_files() -> None:  # if this fails they stay, and are read as before
            self._record.journal.write(name, compressed(b"".join(lines)))
            self._record.journal.flush([name])
            loose.delete_tree()
            self._packed = last
            if time.monotonic() >= self._summary_at:
                self._summarize_packs()

        self._packer.submit(replace_loose_files)

    def _summarize_packs(self) -> None:
        if self._packed > self._summarized:
            self._summarized = self._packed
            overhead_s = self._summarize(self._packed)
            self._summary_at = time.monotonic() + SUMMARY_WAIT_FACTOR * overhead_s

    def _loose_folder(self) -> Folder:
        first = self._stored + 1 - len(self._unpacked)
        return self._record.journal / self._name_for(first)

    def _name_for(self, *entries: int) -> str:
        """Return the name of a file or folder: the numbers of this attempt and of the entries."""
        return f"{self._record.latest.number:06d}" + "".join(f"-{entry:09d}" for entry in entries)
