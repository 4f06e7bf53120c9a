"""This module installs our signal handlers around the user's, and decides how a stopped process ends."""

import _thread
import contextlib
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import TypeGuard

from tune_resume._run.signals import grace_period

logger = logging.getLogger(__name__)

CLEAN_UP_S = 6.0  # from the end of the grace period to a forced exit
BEFORE_EXIT_S = 2.0  # how long a forced exit waits for `before_exit`
_TERMINATED = 128 + signal.SIGTERM
_NOT_THE_USERS = ("ray.", "tune_resume.")
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]

Handler = Callable[[int, FrameType | None], object]
Handlers = dict[int, Handler]


def users_handlers() -> Handlers:
    """Return the user's handlers. Ask early: `ray.init` drops SIGTERM's, and `tune.run` SIGUSR1's."""
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    return {number: handler for number, handler in handlers.items() if _is_users(handler)}


def _is_users(handler: object) -> TypeGuard[Handler]:
    return callable(handler) and not str(getattr(handler, "__module__", "")).startswith(_NOT_THE_USERS)


@contextlib.contextmanager
def leaving_on_sigterm(handlers: Handlers) -> Iterator[None]:
    """Exit at once on SIGTERM while no trial runs yet, with 143 where Ray's own handler has 15."""

    def leave(number: int, frame: FrameType | None) -> None:
        if users_handler:
            users_handler(number, frame)
        raise SystemExit(_TERMINATED)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    users_handler = (handlers | users_handlers()).get(signal.SIGTERM)
    before = signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is leave:
            signal.signal(signal.SIGTERM, users_handler or before or signal.SIG_DFL)


class StopRequest:
    """Whether the run has been asked to stop, by a signal or by us, and how the process then ends.

    Of several requests, the one whose grace period ends first sets the deadline. `before_exit` is called
    from another thread before an exit is forced.
    """

    def __init__(
        self,
        handlers: Handlers,
        save_within_s: Mapping[str, float] | None = None,
        before_exit: Callable[[], None] = lambda: None,
    ) -> None:
        self.signal_name = ""  # of the signal that has set the deadline
        self.grace_period_s = 0.0
        self._users_handlers = handlers
        self._before_exit = before_exit
        self._save_within_s = {**grace_period.DEFAULTS, **(save_within_s or {})}
        self._replaced: dict[int, Callable[..., object] | int | None] | None = None
        self._deadline = math.inf
        self._outcome: BaseException | None = None
        self._received: set[int] = set()
        self._is_loop = False
        self._announced = math.inf

    @property
    def is_requested(self) -> bool:
        return self._deadline < math.inf

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def request(self, outcome: BaseException | None = None, signal_name: str = "") -> None:
        """Ask the run to stop. `outcome` is raised once the trials have saved."""
        seconds = self._save_within_s[signal_name or "SIGTERM"]
        deadline = time.monotonic() + seconds
        if deadline < self._deadline:
            self.signal_name = signal_name
            self.grace_period_s = seconds
            self._deadline = deadline
        self._outcome = self._outcome or outcome

    def wait(self, seconds: float) -> None:
        """Wait for a request. It polls, as an `Event` that a signal handler sets can deadlock its thread."""
        deadline = time.monotonic() + seconds
        while not self.is_requested and time.monotonic() < deadline:
            time.sleep(0.02)

    def listen(self, is_loop: bool = False) -> None:
        """Install our handlers once. A hand-written loop can cut a step short only by exiting."""
        self._is_loop = is_loop
        if self._replaced is None and threading.current_thread() is threading.main_thread():
            self._users_handlers = self._users_handlers | users_handlers()
            self._replaced = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}
            if callable(signal.getsignal(signal.SIGINT)):  # otherwise it is meant to be ignored, or to kill
                self._replaced[signal.SIGINT] = signal.signal(signal.SIGINT, self._on_signal)

    def announce(self) -> None:
        """Tell the user of a new deadline."""
        if self._deadline < self._announced:
            self._announced = self._deadline
            saving = f"Trials that can save have {self.grace_period_s:g} s to do so."
            if self._is_loop:
                saving = "The loop saves once this iteration is over."
            again = " Press Ctrl-C again to stop at once." if self.signal_name == "SIGINT" else ""
            logger.warning("Stopping. %s%s", saving, again)

    def pass_interrupt_on(self) -> None:
        """Give Tune's handler the Ctrl-C that we have held back. It then restores the handler before it."""
        if signal.SIGINT in self._received and self._replaced:
            before = self._replaced[signal.SIGINT]
            if callable(before) and not _is_users(before):
                before(signal.SIGINT, None)

    def put_back(self) -> None:
        """Restore the handlers that ours have replaced."""
        self._is_loop = False
        for number, before in (self._replaced or {}).items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, self._users_handlers.get(number) or before or signal.SIG_DFL)

    def raise_if_requested(self) -> None:
        """Raise what the request has put off: the exit after SIGTERM, or its `outcome`."""
        if signal.SIGTERM in self._received:
            raise SystemExit(_TERMINATED)
        outcome = self._outcome
        if self._received == {signal.SIGINT}:  # a script may catch it and go on, so it is raised once
            self._received = set()
            self._outcome = None
            self._deadline = self._announced = math.inf
        if outcome:
            raise outcome

    def _on_interrupt(self, frame: FrameType | None) -> None:
        """Put off what the first Ctrl-C would have done until all is saved. A second one is not put off."""
        if signal.SIGINT in self._received:
            self._outcome = None
            raise KeyboardInterrupt
        before = (self._replaced or {})[signal.SIGINT]
        outcome: BaseException | None = KeyboardInterrupt() if self._is_loop else None
        if _is_users(before):  # Python's own is among these
            try:
                before(signal.SIGINT, frame)
                return  # the script decides for itself when to stop
            except (SystemExit, KeyboardInterrupt) as exit_request:
                outcome = exit_request
        self._received.add(signal.SIGINT)
        self.request(outcome, "SIGINT")
        if self._is_loop:  # nothing else of ours runs before the iteration is over
            _thread.start_new_thread(self.announce, ())

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT:
            self._on_interrupt(frame)
            return
        name = signal.Signals(number).name
        self.request(signal_name=name)
        if number not in self._received:
            self._received.add(number)
            # `threading` takes locks that this thread may hold.
            _thread.start_new_thread(self._exit_in_time, (number, self._save_within_s[name] + CLEAN_UP_S))
        try:
            if handler := self._users_handlers.get(number):
                handler(number, frame)
        except (SystemExit, KeyboardInterrupt) as exit_request:  # it may leave once everything is saved
            self.request(exit_request, name)

    def _exit_in_time(self, number: int, seconds: float) -> None:
        """End the process, whose calls into Ray can hang if Ray got the signal too. The journal is safe."""
        time.sleep(seconds)
        if number == signal.SIGTERM or self._is_loop:
            try:
                thread = threading.Thread(target=self._before_exit, daemon=True)  # storage can hang as well
                thread.start()
                thread.join(BEFORE_EXIT_S)
            finally:
                os._exit(128 + number)
