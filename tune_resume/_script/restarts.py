"""Starts the driver, and starts it again for as long as it dies and still gets somewhere."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tune_resume._common.wording import counted
from tune_resume._script.exchange import DriverState, Exchange, Request
from tune_resume._script.processes import Descendants
from tune_resume._script.signals import STOP_SIGNALS, Signals

logger = logging.getLogger(__name__)

# The working directory is taken off the import path, as it is under `python script.py`.
_START = (
    "import sys; sys.path[0] or sys.path.pop(0); del sys; "
    "__import__('tune_resume._script.driver', fromlist=['main']).main()"
)
_CRASHES = {
    getattr(signal, name): name
    for name in ("SIGKILL", "SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")
    if hasattr(signal, name)
}
_POLL_S = 0.05
_LOOK_EVERY_S = 1.0
_FIRST_PAUSE_S = 1.0  # it doubles with each restart that makes no progress
_LONGEST_PAUSE_S = 60.0


def keep_running(request: Request, restarts: int) -> int:
    """Run the script until it ends, is stopped, or has used up its restarts. Return the exit code."""
    with tempfile.TemporaryDirectory(prefix="tune_resume-run-") as folder:
        exchange = Exchange(Path(folder))
        signals = Signals(exchange.signals)
        in_a_row = 0
        while True:
            progress = exchange.progress()
            code, descendants = _run_driver(request, exchange, signals)
            state = exchange.driver_state()
            cause = cause_of_death(code, state)
            if cause or not state.has_ended:
                descendants.end()
            if signals.first and (cause or code == signals.first):  # Ray's handler exits with the number
                return 128 + signals.first
            if not cause:
                return _as_in_a_shell(code)

            if exchange.progress() > progress:
                in_a_row = 0
            if in_a_row >= restarts:
                logger.error(
                    "%s Giving up after %s without progress. The same command goes on from here.",
                    cause,
                    counted(restarts, "restart"),
                )
                return _as_in_a_shell(code) or 1
            pause_s = min(_FIRST_PAUSE_S * 2 ** min(in_a_row, 10), _LONGEST_PAUSE_S)
            in_a_row += 1
            logger.warning(
                "%s Starting it again in %g s (restart %d of at most %d in a row).",
                cause,
                pause_s,
                in_a_row,
                restarts,
            )
            deadline = time.monotonic() + pause_s
            while not signals.first and time.monotonic() < deadline:
                time.sleep(_POLL_S)
            if signals.first:
                return 128 + signals.first


def cause_of_death(code: int, state: DriverState) -> str | None:
    """Return a sentence on why a driver with this return code has died, or None if it was meant to end."""
    if state.failure:
        return state.failure
    if state.has_ended or _as_in_a_shell(code) - 128 in STOP_SIGNALS:
        return None
    if name := _CRASHES.get(-code):
        hint = ", as when the machine runs out of memory" if name == "SIGKILL" else ""
        return f"The script was killed by {name}{hint}."
    if state.running and code > 0:  # as Ray's native code does once it has lost its cluster
        return f"The script exited with code {code} in the middle of an experiment, without an exception."
    return None


def _run_driver(request: Request, exchange: Exchange, signals: Signals) -> tuple[int, Descendants]:
    exchange.write(request)
    exchange.write(DriverState())
    *flags, last = sys.orig_argv[1 : -len(sys.argv)] or [""]
    flags = flags if last == "-m" else []  # as in `python -u -m tune_resume`
    command = [sys.executable, *flags, "-c", _START, str(exchange.folder), str(os.getpid())]
    driver = subprocess.Popen(command, close_fds=False)
    descendants = Descendants(driver.pid)
    looked_at = time.monotonic()
    while driver.poll() is None:
        signals.pass_on(driver)
        if time.monotonic() - looked_at > _LOOK_EVERY_S:
            descendants.look()
            exchange.keep_fresh()
            looked_at = time.monotonic()
        time.sleep(_POLL_S)
    return driver.returncode, descendants


def _as_in_a_shell(code: int) -> int:
    return 128 - code if code < 0 else code
