"""Signals, which stop a run in good order."""

import _thread
import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

logger = logging.getLogger(__name__)

SAVE_WITHIN_S = 17.0
EXIT_WITHIN_S = 23.0
_TERMINATED = 128 + signal.SIGTERM
_NOT_THE_USERS = ("ray.", "tune_resume.")
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]

Handlers = dict[int, Callable[[int, FrameType | None], object]]


def users_handlers() -> Handlers:
    """Return the user's handlers. Ask early: `ray.init` drops SIGTERM's, and `tune.run` SIGUSR1's."""
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    modules = {number: str(getattr(handler, "__module__", "")) for number, handler in handlers.items()}
    return {n: h for n, h in handlers.items() if callable(h) and not modules[n].startswith(_NOT_THE_USERS)}


@contextlib.contextmanager
def leaving_on_sigterm(handlers: Handlers) -> Iterator[None]:
    """Exit at once on SIGTERM while no trial runs yet, with 143 where Ray's own handler has 15."""

    def leave(number: int, frame: FrameType | None) -> None:
        if mine:
            mine(number, frame)
        raise SystemExit(_TERMINATED)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    mine = (handlers | users_handlers()).get(signal.SIGTERM)
    before = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is leave:
            signal.signal(signal.SIGTERM, mine or before or signal.SIG_DFL)


class StopRequest:
    """Whether the run has been asked to stop, by a signal or by us, and how the process then ends."""

    def __init__(self, handlers: Handlers) -> None:
        self._users = handlers
        self._replaced: dict[int, Callable[..., object] | int | None] | None = None
        self._requested_at: float | None = None
        self._outcome: BaseException | None = None
        self._is_terminating = False
        self._was_announced = False

    @property
    def is_requested(self) -> bool:
        return self._requested_at is not None

    @property
    def is_overdue(self) -> bool:
        return self._requested_at is not None and time.monotonic() - self._requested_at > SAVE_WITHIN_S

    def request(self, outcome: BaseException | None = None) -> None:
        self._requested_at = self._requested_at or time.monotonic()
        self._outcome = self._outcome or outcome

    def wait(self, seconds: float) -> None:
        """Wait for a request. It polls, as an `Event` that a signal handler sets can deadlock its thread."""
        deadline = time.monotonic() + seconds
        while not self.is_requested and time.monotonic() < deadline:
            time.sleep(0.02)

    def listen(self) -> None:
        """Install our handlers, unless they are."""
        if self._replaced is None and threading.current_thread() is threading.main_thread():
            self._users = self._users | users_handlers()
            self._replaced = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}

    def announce(self) -> None:
        """Tell the user of a request, once."""
        if self.is_requested and not self._was_announced:
            self._was_announced = True
            logger.warning("Stopping. Trials that can save have %.0f s to finish their step.", SAVE_WITHIN_S)

    def put_back(self) -> None:
        for number, before in (self._replaced or {}).items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, self._users.get(number) or before or signal.SIG_DFL)

    def raise_if_requested(self) -> None:
        if self._is_terminating:
            raise SystemExit(_TERMINATED)
        if self._outcome:
            raise self._outcome

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.request()
        if number == signal.SIGTERM and not self._is_terminating:
            self._is_terminating = True
            _thread.start_new_thread(_exit_in_time, ())  # `threading` takes locks that this thread may hold
        try:
            if handler := self._users.get(number):
                handler(number, frame)
        except (SystemExit, KeyboardInterrupt) as leaving:  # it may leave once everything is saved
            self.request(leaving)


def _exit_in_time() -> None:
    """End the process, whose calls into Ray can hang if Ray got the signal too. The journal is safe."""
    time.sleep(EXIT_WITHIN_S)
    os._exit(_TERMINATED)
