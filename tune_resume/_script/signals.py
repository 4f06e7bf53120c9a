"""Passes the command's signals on to its driver, so that the driver gets each of them once.

A terminal sends Ctrl-C to both processes, and `kill` to only one. A second Ctrl-C would make the driver stop
without saving, so a signal is passed on only if the driver has not noted one of its own.
"""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP", "SIGQUIT")
    if hasattr(signal, name)
]
_TOGETHER_S = 0.3  # signals that reach both processes within this time count as one


def note_signals(file: Path) -> None:
    """In the driver, have Python add a byte to the file for each signal, even while native code runs."""
    if os.name == "posix":
        signal.set_wakeup_fd(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK))
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))


@contextlib.contextmanager
def tunes_handlers_removed() -> Iterator[None]:
    """In the driver, remove the handlers that a block has left of Tune's. They would swallow a signal."""
    before = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            is_tunes = getattr(signal.getsignal(number), "__module__", "") == "ray.tune.tune"
            if is_tunes and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


class Signals:
    """Takes the signals that ask the command to stop. `file` is the one that the driver writes to."""

    def __init__(self, file: Path) -> None:
        self.first: int | None = None
        self._pending: dict[int, float] = {}  # when each has come
        self._noted: dict[int, float] = {}  # the same for the driver's
        self._file = file.open("w+b", buffering=0)
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which the driver inherits
                signal.signal(number, self._take)

    def pass_on(self, driver: subprocess.Popen[bytes]) -> None:
        """Send the driver the signals that it has not got by itself. Call this often."""
        now = time.monotonic()
        self._noted |= dict.fromkeys(self._file.read(), now)
        for number, came_at in list(self._pending.items()):
            if now - came_at > _TOGETHER_S:
                del self._pending[number]
                has_its_own = self._noted.get(number, 0) > came_at - _TOGETHER_S
                if not has_its_own and os.name == "posix":  # Windows tells all processes of a console
                    driver.send_signal(number)

    def _take(self, number: int, frame: FrameType | None) -> None:
        self.first = self.first or number
        self._pending.setdefault(number, time.monotonic())
