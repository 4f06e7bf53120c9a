"""Signals, which stop a run in good order."""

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

from tune_resume._run.signals import grace_period as patience

logger = logging.getLogger(__name__)

CLEAN_UP_S = 6.0  # from the end of the patience to a forced exit
LAST_WORDS_S = 2.0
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
    """Whether the run has been asked to stop, by a signal or by us, and how the process then ends.

    Of several requests, the one whose patience ends first sets the deadline. `last_words` is called from
    another thread before an exit is forced.
    """

    def __init__(
        self,
        handlers: Handlers,
        save_within_s: Mapping[str, float] | None = None,
        last_words: Callable[[], None] = lambda: None,
    ) -> None:
        self.signal_name = ""  # of the signal that has set the deadline
        self.patience_s = 0.0
        self._users, self._last_words = handlers, last_words
        self._save_within_s = {**patience.DEFAULTS, **(save_within_s or {})}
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
        seconds = self._save_within_s[signal_name or "SIGTERM"]
        if (deadline := time.monotonic() + seconds) < self._deadline:
            self.signal_name, self.patience_s, self._deadline = signal_name, seconds, deadline
        self._outcome = self._outcome or outcome

    def wait(self, seconds: float) -> None:
        """Wait for a request. It polls, as an `Event` that a signal handler sets can deadlock its thread."""
        deadline = time.monotonic() + seconds
        while not self.is_requested and time.monotonic() < deadline:
            time.sleep(0.02)

    def listen(self, is_loop: bool = False) -> None:
        """Install our handlers, unless they are. A loop has no way to cut a step short but to exit."""
        self._is_loop = is_loop
        if self._replaced is None and threading.current_thread() is threading.main_thread():
            self._users = self._users | users_handlers()
            self._replaced = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}
            if callable(signal.getsignal(signal.SIGINT)):  # otherwise it is meant to be ignored, or to kill
                self._replaced[signal.SIGINT] = signal.signal(signal.SIGINT, self._on_signal)

    def announce(self) -> None:
        """Tell the user of a new deadline."""
        if self._deadline < self._announced:
            self._announced = self._deadline
            saving = f"Trials that can save have {self.patience_s:g} s to do so."
            if self._is_loop:
                saving = "The loop saves once this iteration is over."
            again = " Press Ctrl-C again to stop at once." if self.signal_name == "SIGINT" else ""
            logger.warning("Stopping. %s%s", saving, again)

    def pass_interrupt_on(self) -> None:
        """Let Tune's handler have the Ctrl-C that we have held back. It gives way to the one before it."""
        if signal.SIGINT in self._received and self._replaced:
            before = self._replaced[signal.SIGINT]
            if callable(before) and not _is_users(before):
                before(signal.SIGINT, None)

    def put_back(self) -> None:
        self._is_loop = False
        for number, before in (self._replaced or {}).items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, self._users.get(number) or before or signal.SIG_DFL)

    def raise_if_requested(self) -> None:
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
            except (SystemExit, KeyboardInterrupt) as leaving:
                outcome = leaving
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
            if handler := self._users.get(number):
                handler(number, frame)
        except (SystemExit, KeyboardInterrupt) as leaving:  # it may leave once everything is saved
            self.request(leaving, name)

    def _exit_in_time(self, number: int, seconds: float) -> None:
        """End the process, whose calls into Ray can hang if Ray got the signal too. The journal is safe."""
        time.sleep(seconds)
        if number == signal.SIGTERM or self._is_loop:
            try:
                speaker = threading.Thread(target=self._last_words, daemon=True)  # storage can hang as well
                speaker.start()
                speaker.join(LAST_WORDS_S)
            finally:
                os._exit(128 + number)
