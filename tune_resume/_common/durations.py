"""Reads a duration as people give it, and writes one as they would say it."""

import math
import numbers
import re
from datetime import timedelta

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
_PART = re.compile(r"(\d+\.?\d*|\.\d+)\s*(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?)\s*")


def seconds_in(value: object) -> float | None:
    """Return the seconds in a number, a `timedelta` or a text such as "1h30m". None if it is no duration."""
    if isinstance(value, str):
        value = _parsed(value.strip().lower())
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return None
    return float(value) if 0 <= float(value) < math.inf else None


def _parsed(text: str) -> float | None:
    if re.fullmatch(f"(?:{_PART.pattern})+", text):
        return sum(float(amount) * _UNITS[unit[0]] for amount, unit in _PART.findall(text))
    try:
        return float(text)
    except ValueError:
        return None


def in_words(seconds: float) -> str:
    """Return a duration in its two largest units, as in "1h 30m"."""
    rest = max(round(seconds), 0)
    parts: list[str] = []
    for unit, size in _UNITS.items():
        amount, rest = divmod(rest, size)
        if amount or parts:
            parts.append(f"{amount}{unit}")
    return " ".join(part for part in parts[:2] if not part.startswith("0")) or "0s"
