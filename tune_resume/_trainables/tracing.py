"""Follow a few frames line by line for a short while, beside a debugger's or coverage's own tracing."""

import math
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any

_Tracer = Callable[[FrameType, Any, Any], Any]


class Trace:
    """Calls `on_line` before each line of the frames that it follows, and as they return, until `stop`.

    Args:
        frames: The running frames to follow.
        follows: Tells whether to follow a function that is called meanwhile.
        most_calls: After so many calls it stops, and calls `on_giving_up`. Tracing slows all of them.
    """

    def __init__(
        self,
        frames: Iterable[FrameType],
        on_line: Callable[[FrameType, bool], None],
        follows: Callable[[CodeType], bool] = lambda _: False,
        most_calls: float = math.inf,
        on_giving_up: Callable[[], None] = lambda: None,
    ) -> None:
        self._on_line = on_line
        self._follows = follows
        self._calls_left = most_calls
        self._on_giving_up = on_giving_up
        self._others = {frame: frame.f_trace for frame in frames}  # each frame's tracer that is not ours
        self._other: _Tracer | None = sys.gettrace()
        self._is_on = True
        for frame in self._others:
            frame.f_trace = self._on_event
        sys.settrace(self._on_call)

    def stop(self) -> None:
        """Give the thread and the frames their earlier tracers back."""
        self._is_on = False
        if sys.gettrace() == self._on_call:  # a `breakpoint()` may have taken its place
            sys.settrace(self._other)
        for frame, other in self._others.items():
            if frame.f_trace == self._on_event:
                frame.f_trace = other
        self._others = {}

    def _on_call(self, frame: FrameType, event: str, arg: object) -> _Tracer | None:
        other = self._other and self._pass_on(self._other, frame, event, arg)
        self._calls_left -= 1
        if self._calls_left < 0:
            self.stop()
            self._on_giving_up()
        elif self._follows(frame.f_code):
            self._others[frame] = other
            return self._on_event
        return other

    def _on_event(self, frame: FrameType, event: str, arg: object) -> _Tracer | None:
        if other := self._others.get(frame):
            self._others[frame] = self._pass_on(other, frame, event, arg) or other
            frame.f_trace = self._on_event
        if event in ("line", "return") and self._is_on:
            self._on_line(frame, event == "return")
        if event == "return":
            self._others.pop(frame, None)
        return None  # which leaves the frame's tracer as it is

    def _pass_on(self, tracer: _Tracer, frame: FrameType, event: str, arg: object) -> _Tracer | None:
        """Hand an event to another tracer, and stay the thread's tracer."""
        result: _Tracer | None = tracer(frame, event, arg)
        # Coverage puts itself back at each call, and a debugger may leave.
        if sys.gettrace() != self._on_call:
            self._other = sys.gettrace()
            sys.settrace(self._on_call)
        return result
