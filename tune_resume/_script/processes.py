"""Keeps track of the processes that a driver has started, so that only those are ever ended."""

import contextlib
import time

import psutil

_END_WITHIN_S = 10.0


class Descendants:
    """A process and its offspring. They are noted while it lives, since an orphan does not tell its origin.

    psutil knows a process by its id and its time of creation, so a reused id is not taken for one of these.
    """

    def __init__(self, pid: int) -> None:
        self._known = {psutil.Process(pid)}

    def end(self) -> None:
        """Kill those that are left, and wait until they are gone."""
        deadline = time.monotonic() + _END_WITHIN_S
        while self.look() and time.monotonic() < deadline:
            for process in self._known:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            psutil.wait_procs(list(self._known), timeout=0.1)

    def look(self) -> set[psutil.Process]:
        """Note the processes that have been started since the last look, and return all that live."""
        alive: set[psutil.Process] = set()
        for process in self._known:
            with contextlib.suppress(psutil.Error):
                if _is_alive(process):
                    alive.add(process)
        pids = {process.pid for process in alive}
        for process in list(alive):
            with contextlib.suppress(psutil.Error):
                if process.ppid() not in pids:  # or else the search from its parent covers it
                    alive.update(process.children(recursive=True))
        self._known = alive
        return alive


def _is_alive(process: psutil.Process) -> bool:
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
