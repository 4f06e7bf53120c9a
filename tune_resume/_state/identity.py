"""The values that belong to one process, such as its id, and so must not be carried into another.

A value counts as such only if both sides show it. For example, the saved value contains the old process's id,
and the newly built value contains the new process's id. The value's name decides nothing.
"""

import contextlib
import operator
import os
import re
import socket
import tempfile
from pathlib import PurePath
from typing import Any

import psutil

Identity = dict[str, set[str]]
"""The host, ids, ports, folder and file descriptors of a process and its children, by kind."""

_CLOCK_TICK_S = 1.0  # a process's start is known only so well


def of_this_process() -> Identity:
    """Return what tells this process from others. What cannot be read is left out."""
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
                for link in links:
                    found["port"].update(str(end.port) for end in (link.laddr, link.raddr) if end)
    return found


class IdentityReplacer:
    """Replaces the parts of one saved value that belong to the old process with those of the built value."""

    def __init__(self, before: Identity, now: Identity) -> None:
        self.missing: list[str] = []  # saved paths that this machine lacks
        self._seen: set[int] = set()
        self._patterns = []
        for kind in before.keys() & now.keys():
            old = before[kind] - now[kind]
            new = now[kind] - before[kind]
            if old and new:
                self._patterns.append((_any_of(old), _any_of(new)))

    def merged(self, saved: Any, built: Any) -> Any:
        """Return the saved value with the replacements. It may be changed in place."""
        if saved is built or type(saved) is not type(built) or id(saved) in self._seen:
            return saved
        if isinstance(saved, int | str | PurePath):
            return built if saved != built and self._is_own(str(saved), str(built)) else saved

        self._seen.add(id(saved))
        if isinstance(saved, dict):
            for key in saved.keys() & built.keys():
                saved[key] = self.merged(saved[key], built[key])
        elif isinstance(saved, list | tuple) and len(saved) == len(built):
            return self._merged_items(saved, built)
        elif type(getattr(saved, "__dict__", None)) is dict and not callable(saved):
            self.merged(vars(saved), vars(built))
        return saved

    def _merged_items(self, saved: Any, built: Any) -> Any:
        items = list(map(self.merged, saved, built))
        if all(map(operator.is_, items, saved)):
            return saved
        if all(type(item) is int for item in items) and items != list(built):
            return saved  # among many drawn numbers, some match by chance
        if isinstance(saved, list):
            saved[:] = items
            return saved
        return tuple.__new__(type(saved), items)

    def _is_own(self, saved: str, built: str) -> bool:
        """Tell whether two texts differ because each belongs to its own process or machine."""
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
    """Return an absolute path if it exists, or else its folder if that exists, or else None."""
    if os.path.isabs(text):
        for place in (text, os.path.dirname(text)):
            if os.path.exists(place):
                return place
    return None


def _is_own_temporary(path: str) -> bool:
    """Tell whether a path is a temporary one that was made since this process started."""
    is_temporary = path.startswith(tempfile.gettempdir() + os.sep)
    return is_temporary and os.stat(path).st_ctime >= psutil.Process().create_time() - _CLOCK_TICK_S


def _any_of(texts: set[str]) -> re.Pattern[str]:
    """Return a pattern for any of the texts, with no letter or digit next to it."""
    return re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, texts))})(?![^\W_])")
