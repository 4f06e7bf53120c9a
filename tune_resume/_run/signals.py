"""Requests to stop: signals, and stopping rules that can never be met."""

from __future__ import annotations

import _thread
import contextlib
import difflib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from types import FrameType
from typing import Any

from tune_resume.errors import ResumeError, did_you_mean

logger = logging.getLogger(__name__)

SAVE_WITHIN_S = 17.0
EXIT_WITHIN_S = 23.0
_TERMINATED = 128 + signal.SIGTERM
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGUSR1") if hasattr(signal, name)]
_TUNES_KEYS = (
    "training_iteration",
    "time_total_s",
    "timesteps_total",
    "episodes_total",
    "time_since_restore",
    "iterations_since_restore",
)

Handlers = dict[int, Callable[[int, FrameType | None], Any]]


def users_handlers() -> Handlers:
    """Read them early: `ray.init` drops the one for SIGTERM, and `tune.run` the one for SIGUSR1."""
    handlers = {number: signal.getsignal(number) for number in _SIGNALS}
    return {
        n: h
        for n, h in handlers.items()
        if callable(h) and not str(getattr(h, "__module__", "")).startswith(("ray.", "tune_resume."))
    }


@contextlib.contextmanager
def leaving_on_sigterm(handlers: Handlers) -> Iterator[None]:
    """Until the trials run there is nothing to save, but Ray's own handler would exit with 15."""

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


class Stop:
    def __init__(self, handlers: Handlers) -> None:
        self._users = handlers
        self._replaced: dict[int, Any] | None = None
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
        """Polls, because an `Event` that a signal handler sets can deadlock its own thread."""
        deadline = time.monotonic() + seconds
        while not self.is_requested and time.monotonic() < deadline:
            time.sleep(0.02)

    def listen(self) -> None:
        if self._replaced is None and threading.current_thread() is threading.main_thread():
            self._users = self._users | users_handlers()
            self._replaced = {number: signal.signal(number, self._on_signal) for number in _SIGNALS}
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
    """Calls into Ray can hang when its processes got the signal too. The journal needs no clean-up."""
    time.sleep(EXIT_WITHIN_S)
    os._exit(_TERMINATED)


class StopKeys:
    """Tune runs for ever on a key that no result has."""

    def __init__(self, experiment: str) -> None:
        self._experiment = experiment
        self._warned: set[str] = set()

    def typos(
        self, rule: Mapping[str, Any], reported: Collection[str], can_end: bool
    ) -> dict[str, ResumeError]:
        """Absent keys that are near misses of Tune's own, unless the trial `can_end` in another way.

        Other absent keys may come later, and get a warning.
        """
        errors, can_end = {}, can_end or any(key in reported for key in rule)
        for key in (key for key in rule if key not in reported and isinstance(key, str)):
            near = difflib.get_close_matches(key.lower(), _TUNES_KEYS, n=1, cutoff=0.87)
            if near and key not in _TUNES_KEYS and not can_end:
                fixed = {near[0] if name == key else name: limit for name, limit in rule.items()}
                errors[key] = ResumeError(
                    f"The stopping rule has the key {key!r}, which no result has, "
                    "so trials would never stop. "
                    f"Did you mean {near[0]!r}?\nGo on with safe_restore({self._experiment!r}, "
                    f"stop={fixed!r})."
                )
            elif key not in self._warned:
                self._warned.add(key)
                logger.warning(
                    "The stopping rule has the key %r, which the first result lacks.%s If it never comes, "
                    "trials never stop.",
                    key,
                    _near_matches(key, reported),
                )
        return errors


def _near_matches(key: str, reported: Collection[str]) -> str:
    """RLlib has both renamed keys and moved them into groups, so compare the last parts too."""
    keys = [name for name in reported if not name.startswith("config/")]
    tails = difflib.get_close_matches(
        key.rpartition("/")[2], {n.rpartition("/")[2] for n in keys}, n=2, cutoff=0.7
    )
    by_tail = [min((n for n in keys if n.rpartition("/")[2] == tail), key=len) for tail in tails]
    return f" Did you mean {' or '.join(map(repr, by_tail))}?" if by_tail else did_you_mean(key, keys)
