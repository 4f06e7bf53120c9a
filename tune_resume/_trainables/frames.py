"""Read and write the variables of the user's functions while those run."""

import ctypes
import sys
from collections.abc import Collection, Iterable, Iterator
from types import FrameType
from typing import Any

from tune_resume._state.variables import Variables, globals_in, has_module, is_users_frame
from tune_resume._trainables.bytecode import Loop, flow_of


def stack_from(frame: FrameType | None) -> list[FrameType]:
    """Return a frame and its callers, the outermost first."""
    stack = []
    while frame:
        stack.append(frame)
        frame = frame.f_back
    return stack[::-1]


def users_frames(frame: FrameType | None) -> list[FrameType]:
    """Return the frames of the user's functions among a frame and its callers, the outermost first."""
    # The program of a Ray worker is a script too, so code at the level of a module does not count.
    return [
        outer for outer in stack_from(frame) if is_users_frame(outer) and outer.f_code.co_name != "<module>"
    ]


def offset_of(frame: FrameType) -> int:
    return flow_of(frame.f_code).instruction_at(frame.f_lasti).offset


class FrameVariables(Variables):
    """A live view of the variables that some frames will still read, each named as "function.variable"."""

    def __init__(self) -> None:
        self._frames: list[FrameType] = []
        self._holders: dict[str, tuple[FrameType, str, bool]] = {}  # with the name, and whether it is global
        self._shown: list[str] = []

    def show(
        self, frames: Iterable[FrameType], loop: Loop | None = None, hidden: Collection[str] = ()
    ) -> None:
        """Show the variables of these frames from now on.

        Args:
            loop: A loop of the last frame. The variables that its next pass reads are shown too.
            hidden: Variables of that frame to leave out.
        """
        self._frames = list(frames)
        self._holders = {}
        self._shown = []
        for frame in self._frames:
            code = frame.f_code
            names = {*code.co_varnames, *code.co_cellvars, *code.co_freevars} - {"__class__"}
            live = flow_of(code).live_at(frame.f_lasti)
            if loop and frame is self._frames[-1]:
                live |= flow_of(code).live_at(loop.head)
                names.difference_update(hidden)
            for name in sorted(names):
                self._add(frame, name, is_global=False, is_shown=name in live)
            if not has_module(frame.f_globals):
                for name in globals_in(code):
                    self._add(frame, name, is_global=True, is_shown=True)

    def __setitem__(self, label: str, value: object) -> None:
        if label not in self._holders:  # its function is called later in the pass
            return
        frame, name, is_global = self._holders[label]
        if is_global:
            frame.f_globals[name] = value
            return
        frame.f_locals[name] = value
        if sys.version_info < (3, 13):
            ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))

    def __delitem__(self, label: str) -> None:
        """Leave the variable bound. Python does not expect another frame to unbind a variable."""

    def copy(self) -> dict[str, Any]:
        return dict(self._values(self._shown))

    def by_plain_name(self) -> Iterator[tuple[str, object]]:
        """Yield every variable without its function's name, also those that are not read again."""
        return ((self._holders[label][1], value) for label, value in self._values(self._holders))

    def _values(self, labels: Iterable[str]) -> Iterator[tuple[str, object]]:
        locals_of = {frame: frame.f_locals for frame in self._frames}
        for label in labels:
            frame, name, is_global = self._holders[label]
            namespace = frame.f_globals if is_global else locals_of[frame]
            if name in namespace:
                yield label, namespace[name]

    def _add(self, frame: FrameType, name: str, is_global: bool, is_shown: bool) -> None:
        label = f"{frame.f_code.co_name}.{name}"
        while label in self._holders:
            label += "'"
        self._holders[label] = frame, name, is_global
        if is_shown:
            self._shown.append(label)
