"""Follows the experiments in the driver, and notes what the command needs to know if the driver dies."""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tune_resume._common.containment import contained
from tune_resume._run.command import Command
from tune_resume._script.exchange import Exchange

if TYPE_CHECKING:
    from tune_resume._run.session import Session


class Watcher(Command):
    """The command, as its driver's sessions see it."""

    def __init__(self, exchange: Exchange) -> None:
        self.exchange = exchange
        self.request = exchange.request()
        super().__init__(self.request.callback_options, self.request.is_strict)
        self.state = exchange.driver_state()
        self.stopped_by: int | None = None  # the signal that has cut an experiment short
        self.on_begin: dict[int, Callable[[Session], None]] = {}  # by the thread that is starting one
        self._pid = os.getpid()
        self._lock = threading.RLock()

    def began(self, session: Session) -> None:
        with self._lock:
            self.note(running=self.state.running + 1)
        if listener := self.on_begin.get(threading.get_ident()):
            listener(session)
        self._limit_step(session, is_first=True)

    def reported(self, session: Session) -> None:
        self._limit_step(session, is_first=False)

    def reached(self, trial_id: str, place: int | str) -> None:
        with contained("The command may give up on this script too early"):
            self.exchange.add_progress(f"{trial_id} {place}")

    def ended(self, session: Session) -> None:
        with self._lock:
            self.note(running=self.state.running - 1)
        if session.stop.signal_name:
            self.stopped_by = signal.Signals[session.stop.signal_name]
        if _limit_of_loop(session):
            faulthandler.cancel_dump_traceback_later()

    def note(self, **changes: Any) -> None:
        """Change the state that the command reads. A fork of the driver has no say in it."""
        with self._lock, contained("The script may not be started again if it dies"):
            self.state = replace(self.state, **changes)
            if os.getpid() == self._pid:
                self.exchange.write(self.state)

    def give_up(self, cause: str) -> None:
        """Exit at once in order to be started again, unless the script is over anyway."""
        if not self.state.has_ended:
            self.note(failure=cause)
            os._exit(1)

    def _limit_step(self, session: Session, is_first: bool) -> None:
        """A hand-written loop hangs with its driver, so print the stacks then, and exit to be restarted."""
        if limit_s := _limit_of_loop(session):
            from tune_resume._run.stalls.detection import LEAST_START_S  # only now, as it imports Ray

            limit_s = max(limit_s, LEAST_START_S) if is_first else limit_s
            faulthandler.dump_traceback_later(limit_s, exit=True, file=sys.__stderr__ or 2)


def _limit_of_loop(session: Session) -> float | None:
    attempt = session.experiment.record.latest
    return attempt.options["stalled_after"] if attempt.loop else None
