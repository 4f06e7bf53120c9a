"""What the command and its driver tell each other, through files in a temporary folder."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Request:
    """What the user has asked the command for."""

    program: str  # a script's path, or a module's name
    arguments: list[str]
    is_module: bool = False
    is_new: bool = False
    is_strict: bool = False
    callback_options: dict[str, Any] = field(default_factory=dict)  # only those that were given
    restore_options: dict[str, Any] = field(default_factory=dict)  # the same, for `safe_restore`


@dataclass
class DriverState:
    """What the command needs to know of a driver once that is gone."""

    running: int = 0  # how many experiments
    has_ended: bool = False  # the script has returned or raised, so a crash that follows costs nothing
    failure: str = ""  # a sentence, if the driver has left in order to be started again


@dataclass(frozen=True)
class Exchange:
    """The folder that lives as long as the command does."""

    folder: Path

    @property
    def signals(self) -> Path:
        """The file that gets a byte for each signal that reaches the driver."""
        return self.folder / "signals"

    def write(self, value: Request | DriverState) -> None:
        """Store a value, in such a way that a kill leaves either it or the one before."""
        self.folder.mkdir(mode=0o700, exist_ok=True)
        file = self._file_of(type(value))
        fresh = file.with_suffix(".new")
        fresh.write_text(json.dumps(vars(value)))
        fresh.replace(file)

    def request(self) -> Request:
        return Request(**json.loads(self._file_of(Request).read_text()))

    def driver_state(self) -> DriverState:
        return DriverState(**json.loads(_text_of(self._file_of(DriverState)) or "{}"))

    def add_progress(self, place: str) -> None:
        with (self.folder / "progress").open("a", encoding="utf-8") as file:
            print(place, file=file)

    def progress(self) -> int:
        """Count the places that the drivers have reached. One that is reached again is no progress."""
        return len(set(_text_of(self.folder / "progress").splitlines()))

    def keep_fresh(self) -> None:
        """Keep the files from a system that deletes old temporary files, since a run may take weeks."""
        with contextlib.suppress(OSError):
            for file in self.folder.iterdir():
                os.utime(file)

    def _file_of(self, kind: type) -> Path:
        return self.folder / f"{kind.__name__}.json"


def _text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8") if file.exists() else ""
