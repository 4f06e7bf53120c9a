"""The values that belong to one process, such as its id, and so must not be carried into another.

A value is taken for one only if both sides show it: the saved value has something of the old process in it,
and the newly built one has the same thing of the new process. Names and spellings decide nothing.
"""

import contextlib
import os
import re
import socket
import tempfile
from pathlib import PurePath
from typing import Any

import psutil

Identity = dict[str, set[str]]
"""What a process and its children have, by kind."""

_CLOCK_TICK_S = 1.0  # a process's start is known only so well


def of_this_process() -> Identity:
    addresses = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
    found = {"host": {socket.gethostname(), *addresses}, "pid": set[str](), "port": set[str]()}
    with contextlib.suppress(psutil.Error, OSError):
        found["folder"] = {os.getcwd()}
        this = psutil.Process()
        for file in this.open_files():
            found.setdefault(f"descriptor of {file.path}", set()).add(str(file.fd))
        for process in (this, *this.children(recursive=True)):
            found["pid"].add(str(process.pid))
            with contextlib.suppress(psutil.Error):
                # Ray puts its own copy of psutil first, and older ones have only the second name.
                links = (getattr(process, "net_connections", None) or process.connections)()
                ends = (end for link in links for end in (link.laddr, link.raddr))
                found["port"].update(str(end.port) for end in ends if end)
    return found


class Handover:
    """Gives a saved value the new process's own parts, in the place of the old process's."""

    def __init__(self, before: Identity, now: Identity) -> None:
        self.missing: list[str] = []  # saved paths that this machine lacks
        self._patterns = []
        for kind in before.keys() & now.keys():
            old = before[kind] - now[kind]
            new = now[kind] - before[kind]
            if old and new:
                self._patterns.append((_any_of(old), _any_of(new)))

    def merged(self, saved: Any, built: Any, seen: set[int] | None = None) -> Any:
        """Return the saved value, which may be changed in place."""
        seen = set() if seen is None else seen
        if saved is built or type(saved) is not type(built) or id(saved) in seen:
            return saved
        if isinstance(saved, int | str | PurePath):
            return built if saved != built and self._is_own(str(saved), str(built)) else saved
        seen.add(id(saved))
        if isinstance(saved, dict):
            for key in saved.keys() & built.keys():
                saved[key] = self.merged(saved[key], built[key], seen)
        elif isinstance(saved, list | tuple) and len(saved) == len(built):
            return self._merged_items(saved, built, seen)
        elif type(getattr(saved, "__dict__", None)) is dict and not callable(saved):
            self.merged(vars(saved), vars(built), seen)
        return saved

    def _merged_items(self, saved: Any, built: Any, seen: set[int]) -> Any:
        items = [self.merged(*pair, seen) for pair in zip(saved, built, strict=True)]
        if all(new is old for new, old in zip(items, saved, strict=True)):
            return saved
        if all(type(item) is int for item in items) and items != list(built):
            return saved  # among many drawn numbers, some match by chance
        if isinstance(saved, list):
            saved[:] = items
            return saved
        return tuple.__new__(type(saved), items)

    def _is_own(self, saved: str, built: str) -> bool:
        if any(old.search(saved) and new.search(built) for old, new in self._patterns):
            return True
        place = anchor_of(built)
        if place is None or not os.path.isabs(saved):
            return False
        if _is_own_temporary(place):
            return True
        is_missing = not os.path.exists(saved if place == built else os.path.dirname(saved))
        if is_missing:
            self.missing.append(saved)
        return is_missing


def anchor_of(text: str) -> str | None:
    """Return the file or the folder that has to exist for this to be of use, if it is a path that does."""
    places = (text, os.path.dirname(text)) if os.path.isabs(text) else ()
    return next(filter(os.path.exists, places), None)


def _is_own_temporary(path: str) -> bool:
    is_temporary = path.startswith(tempfile.gettempdir() + os.sep)
    return is_temporary and os.stat(path).st_ctime >= psutil.Process().create_time() - _CLOCK_TICK_S


def _any_of(texts: set[str]) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, texts))})(?![^\W_])")
