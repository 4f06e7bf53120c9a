"""This module checks the option `save_within_s`, which is how long trials have to save after a signal."""

import contextlib
import signal
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from tune_resume._common.durations import seconds_in
from tune_resume.errors import did_you_mean

DEFAULTS = {
    "SIGTERM": 20.0,  # Kubernetes and SLURM kill 30 s after it
    "SIGUSR1": 100.0,  # advance notice, which the SLURM example asks for 120 s before its time limit
    "SIGINT": 20.0,
}

GracePeriod = float | timedelta | str | Mapping[Any, float | timedelta | str] | None
"""Seconds for every signal, or for some of them by name or by number."""


def seconds_by_signal(given: GracePeriod, problems: list[str]) -> dict[str, float]:
    """Return `save_within_s` as the record holds it, and add to `problems` what is wrong with it."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        if (seconds := seconds_in(given)) is not None:
            return dict.fromkeys(DEFAULTS, seconds)
        problems.append(
            f"save_within_s={given!r} is no duration. Pass seconds, or a dict such as {{'SIGUSR1': 280}}."
        )
        return {}

    chosen: dict[str, float] = {}
    for key, value in given.items():
        name = _name(key)
        seconds = seconds_in(value)
        if name not in DEFAULTS:
            problems.append(
                f"save_within_s names {key!r}, which is not a signal that trials save on."
                f"{did_you_mean(name, DEFAULTS)} Use 'SIGTERM', 'SIGUSR1' or 'SIGINT'."
            )
        elif seconds is None:
            problems.append(f"save_within_s[{key!r}]={value!r} is no duration. Pass seconds.")
        elif chosen.setdefault(name, seconds) != seconds:
            problems.append(f"save_within_s has two values for {name}. Keep one.")
    return chosen


def _name(key: object) -> str:
    """Return "SIGTERM" for any of `signal.SIGTERM`, 15, "TERM" and "sigterm"."""
    with contextlib.suppress(ValueError):
        return signal.Signals(int(key if isinstance(key, int) else str(key))).name
    return "SIG" + str(key).strip().upper().removeprefix("SIG")
