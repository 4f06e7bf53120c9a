"""The wording that messages share. Advice names either Python's arguments or the command's flags."""

import contextlib
import contextvars
import json
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
# The other arguments are settings that a resume can do without, or that `safe_restore` does not take.
_PASSABLE = ("trainable", "param_space", "stop", "callbacks", "config", "resources")
_is_command = contextvars.ContextVar("is_command", default=False)


@contextlib.contextmanager
def for_the_command() -> Iterator[None]:
    """Have the messages of a block name the command's flags, and not Python's arguments."""
    token = _is_command.set(True)
    try:
        yield
    finally:
        _is_command.reset(token)


def spelled(python: str, command: str) -> str:
    """Return the words for the user's way of calling us."""
    return command if _is_command.get() else python


def option(name: str, value: str | bool = "") -> str:
    """Spell an option, as in `code="current"` or `--code current`."""
    flag = "--" + name.replace("_", "-")
    if value is True:
        return spelled(f"{name}=True", flag)
    if value:
        return spelled(f"{name}={json.dumps(value)}", f"{flag} {value}")
    return spelled(f"{name}=", flag)


def without_addresses(text: str) -> str:
    """Return the text of objects without their places in memory, which differ between processes."""
    return _ADDRESS.sub("", text)


def quoted(argument: str) -> str:
    """Return an argument as it is typed in this system's shell. That of Windows knows no single quotes."""
    if sys.platform != "win32":
        return shlex.quote(argument)
    return argument if re.fullmatch(r"[\w./:\\-]+", argument) else f'"{argument}"'


def listed(text: str, items: Sequence[object], most: int = 20) -> str:
    """Return `text` with the first `most` items on indented lines below it, and a count of the others."""
    lines = [text, *map(str, items[:most])]
    if len(items) > most:
        lines.append(f"and {len(items) - most} more")
    return "\n  ".join(lines)


def in_short(phrases: Iterable[str], most: int = 8) -> str:
    """Return the first `most` of some phrases on one line, and a count of the others."""
    distinct = list(dict.fromkeys(phrases))
    text = ", ".join(distinct[:most])
    if len(distinct) > most:
        text += f" and {len(distinct) - most} more"
    return text


def how_to_supply(name: str) -> str:
    """Return the next step for an argument that could not be recorded."""
    if name in _PASSABLE:
        return f"Pass it again to resume: safe_restore(path, {name}=...)."
    if name == "scheduler":
        return "A resume runs without it, unless resume_or_start() supplies a new one."
    return "A resume needs resume_or_start() to supply it again."


def counted(number: int, noun: str) -> str:
    """Return a phrase such as "1 trial" or "2,000 trials"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
