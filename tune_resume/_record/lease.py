"""A lease keeps a second driver out of an experiment, by a heartbeat and, where possible, a file lock."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from pathlib import Path

import filelock
import psutil

from tune_resume._common.containment import ignored
from tune_resume._common.nested import from_known_fields
from tune_resume._record.folder import Folder
from tune_resume._record.locks import lock_at
from tune_resume._record.record import LARGEST_NOTE, RECORD
from tune_resume.errors import ExperimentInUse

logger = logging.getLogger(__name__)

BEAT_S = 5.0
EXPIRY_S = 40.0
CLOCK_SKEW_S = 300.0  # a heartbeat older than this is dead whatever the two clocks say
_SETTLE_S = 0.3
_SLOW_WRITE_S = 3.0
_LEASE = f"{RECORD}/lease.json"


@dataclass(frozen=True)
class Holder:
    """Describes the driver that has the lease, as `lease.json` stores it. A new field needs a default."""

    token: str
    host: str
    machine: str  # its running kernel and its namespace of process ids
    pid: int
    started: float  # when the process started
    folder: str
    beat: float  # the time of its last heartbeat

    @classmethod
    def read(cls, experiment: Folder) -> Holder | None:
        """Return the driver that last took the lease and has not released it, if there is one."""
        # The file is written in place, so a reader can catch it empty, and for long on a busy disk or Azure.
        pause_s = 0.02 if experiment.is_local else 0.5
        for _ in range(round(_SLOW_WRITE_S / pause_s)):
            data = experiment.read(_LEASE, LARGEST_NOTE)
            if data is None:
                return None
            with contextlib.suppress(ValueError, TypeError):
                holder = from_known_fields(cls, dict(json.loads(data)))
                holder = replace(holder, pid=int(holder.pid), beat=float(holder.beat))
                # A copy of a live experiment is free. Other machines may mount it elsewhere.
                return None if holder.is_here and holder.folder != experiment.root else holder
            time.sleep(pause_s)
        return None

    @property
    def is_here(self) -> bool:
        """Whether the driver ran on this machine, where its process can be seen."""
        return self.machine == _machine() and self.host == socket.gethostname()

    @property
    def age_s(self) -> float:
        return time.time() - self.beat

    @property
    def seems_alive(self) -> bool:
        """Tell whether the driver runs. That is certain on its machine, and a guess elsewhere."""
        if self.is_here:
            return _start_of(self.pid) == self.started
        return self.age_s < EXPIRY_S

    def __str__(self) -> str:
        when = datetime.fromtimestamp(self.beat, timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")
        return f"process {self.pid} on {self.host} (last sign of life {when}, {self.age_s:.0f} s ago)"


def refuse_if_running_here(experiment: Folder) -> None:
    """Raise `ExperimentInUse` if a driver on this machine has the lease. This neither writes nor waits."""
    for lease in list(Lease.held):
        lease.release_if_abandoned()
    holder = Holder.read(experiment)
    if holder and holder.is_here and holder.seems_alive:
        raise _in_use(experiment, holder)


class Lease:
    """Holds an experiment from construction until `release`, or until `in_use` says that its driver left."""

    # Those of the whole process, so that a new driver can release one that an earlier driver abandoned.
    held: set[Lease] = set()  # noqa: RUF012

    def __init__(self, experiment: Folder, in_use: Callable[[], bool] = lambda: True) -> None:
        self.taken_by: Holder | None = None
        self._experiment = experiment
        self._in_use = in_use
        self._token = uuid.uuid4().hex
        self._mutex = threading.RLock()
        self._released = threading.Event()

        refuse_if_running_here(experiment)
        holder = Holder.read(experiment)
        if holder and not holder.is_here:
            self._wait_for_expiry(holder)

        self._lock = self._take_file_lock()
        try:
            self._write()
        except BaseException:
            if self._lock:  # or the next try in this process would find a driver that is not there
                self._lock.release()
            raise
        if not experiment.is_local or self._lock is None:
            time.sleep(_SETTLE_S)  # of two drivers that start together, the later writer wins
            self._beat()
            self.check()

        self.held.add(self)
        threading.Thread(target=self._keep_beating, name="tune_resume-lease", daemon=True).start()

    def is_ours(self) -> bool:
        """Tell whether no other driver has taken the experiment over."""
        if time.time() - self._last_beat > 2 * BEAT_S:  # this process was frozen, or storage is down
            self._beat()
        return self.taken_by is None

    def check(self) -> None:
        """Raise `ExperimentInUse` if another driver has taken the experiment over."""
        if not self.is_ours():
            raise ExperimentInUse(
                f"{self._experiment} was taken over by {self.taken_by}, so this driver has stopped. "
                "The experiment goes on there."
            )

    def release(self) -> None:
        with self._mutex:
            if self._released.is_set():
                return
            if self.is_ours():
                with ignored():  # it expires anyway
                    self._experiment.delete(_LEASE)
            self._released.set()
            self.held.discard(self)
            if self._lock:
                self._lock.release()

    def release_if_abandoned(self) -> None:
        if not self._in_use():
            self.release()

    def _wait_for_expiry(self, holder: Holder) -> None:
        """Watch the heartbeat of a driver whose process we cannot see, and raise if it goes on."""
        if holder.age_s > CLOCK_SKEW_S:
            return
        message = "%s is held by %s. Waiting up to %.0f s to see whether it is still alive."
        logger.warning(message, self._experiment, holder, EXPIRY_S)
        deadline = time.monotonic() + EXPIRY_S
        while time.monotonic() < deadline:
            time.sleep(BEAT_S / 10)
            current = Holder.read(self._experiment)
            if current is None:
                return
            if current != holder:
                raise _in_use(self._experiment, current)

    def _take_file_lock(self) -> filelock.BaseFileLock | None:
        """Return the acquired lock, or None where the heartbeat has to do without one."""
        if not self._experiment.is_local:
            return None
        path = Path(self._experiment.path(f"{RECORD}/lock"))
        path.parent.mkdir(parents=True, exist_ok=True)
        if (lock := lock_at(path)) is None:
            return None
        try:
            lock.acquire(timeout=0)
        except filelock.Timeout:
            holder = Holder.read(self._experiment)
            if holder is None or holder.seems_alive:
                raise _in_use(self._experiment, holder) from None
            if holder.is_here:  # or in a clone of this machine, or hidden from this user
                self._wait_for_expiry(holder)
            return None  # a child of the dead driver, or a file server, still has the lock
        except OSError:  # such as a lock file that belongs to another user
            return None
        return lock

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_S):
            self.release_if_abandoned()
            self._beat()

    def _beat(self) -> None:
        with self._mutex:
            if self._released.is_set() or self.taken_by:
                return
            try:
                holder = Holder.read(self._experiment)
                if holder and holder.token != self._token:
                    self.taken_by = holder
                else:
                    self._write()
            except Exception as error:  # the journal warns about outages
                logger.debug("Heartbeat failed: %s", error)
                self._last_beat = time.time()

    def _write(self) -> None:
        self._last_beat = time.time()
        host = socket.gethostname()
        pid = os.getpid()
        started = _start_of(pid) or 0.0
        holder = Holder(self._token, host, _machine(), pid, started, self._experiment.root, self._last_beat)
        self._experiment.write(_LEASE, json.dumps(vars(holder)).encode())


def _in_use(experiment: Folder, holder: Holder | None) -> ExperimentInUse:
    return ExperimentInUse(
        f"{experiment} is already running in {holder or 'another process'}. "
        "Two drivers would overwrite each other's files: wait for it to end, or stop it first."
    )


def _machine() -> str:
    """Identify the processes that this one sees, since containers can share a host name and not those.

    A namespace's number is unique only within one kernel: every machine counts from the same start.
    """
    kernel = namespace = ""
    with contextlib.suppress(OSError):
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    with contextlib.suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"{kernel} {namespace}".strip()


def _start_of(pid: int) -> float | None:
    """Return when a process started, which exposes a reused id. It counts from boot, as clocks get set."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        boot = psutil.boot_time() if psutil.LINUX else 0
        return round(process.create_time() - boot, 1)
    except (psutil.Error, ValueError):
        return None
