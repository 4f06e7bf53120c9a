"""Find the loop of a function that saves its own checkpoints, and the ends of its passes, by tracing.

It traces from `get_checkpoint()` to the loop's first pass, and from a report to the end of that pass if
statements follow. The training itself runs untraced.
"""

import functools
import sys
from dataclasses import dataclass
from types import CodeType, FrameType

from tune_resume._common.containment import contained
from tune_resume._record.outages import contained_unless_passing
from tune_resume._state.fingerprints import fingerprint
from tune_resume._trainables.bytecode import Loop, flow_of
from tune_resume._trainables.frames import FrameVariables, offset_of, stack_from, users_frames
from tune_resume._trainables.options import NOT_SAVED
from tune_resume._trainables.own_checkpoints import OwnCheckpoints, Position, Rest
from tune_resume._trainables.reporting_loops import ReportingLoops
from tune_resume._trainables.saving import OWN
from tune_resume._trainables.tracing import Trace
from tune_resume._trainables.training import import_engine

_MOST_CALLS_AFTER_A_REPORT = 200_000  # which tracing makes about a tenth of a second slower

Item = dict[str, object]
"""The numbers and texts that a `for` has bound, by their variables."""


@dataclass
class Counting:
    """What tells whether a loop goes on from its checkpoint, or begins again. It is stored by name."""

    first: Item  # of the loop's first pass
    item: Item  # of the pass that saved
    given: dict[str, int]  # digests of the variables that decide where it begins


class TracedLoop:
    """A loop in a running frame. Make it as the loop begins."""

    def __init__(self, frame: FrameType, loop: Loop, config: object) -> None:
        self.frame = frame
        self.loop = loop
        self.where = f"{frame.f_code.co_filename}:{loop.line}"
        self._flow = flow_of(frame.f_code)
        self.targets = self._flow.targets_of(loop)
        self.first = self._item() if self.is_running else {}

        values = frame.f_locals
        header = self._flow.variables_in(self._flow.header_of(loop), "LOAD")
        read = self._flow.variables_in(loop.offsets, "LOAD") - self._flow.variables_in(loop.offsets, "STORE")
        names = header | {name for name in read if type(values.get(name)) is int}
        self._given = {
            name: fingerprint(values[name]) for name in names if values.get(name, config) is not config
        }

    @property
    def is_running(self) -> bool:
        return offset_of(self.frame) in self.loop.offsets

    def position(self) -> Position:
        frames = users_frames(sys._getframe())
        has_rest = False
        if self.is_running and self.frame in frames:
            inner = frames[frames.index(self.frame) + 1 :]
            has_rest = self._flow.has_later_lines(self.frame.f_lasti, self.loop)
            has_rest |= any(flow_of(frame.f_code).has_later_lines(frame.f_lasti) for frame in inner)
        counting = Counting(self.first, self._item(), self._given)
        return Position(name_of(self.frame, self.loop), counting, Rest.UNKNOWN if has_rest else Rest.NONE)

    def goes_back_from(self, saved: Counting) -> bool:
        """Tell whether the loop will take passes again that came before the checkpoint."""
        if not self.loop.is_for or not self.is_running:
            return False
        if self.first == saved.first:
            return self._given == saved.given
        return self.first == saved.item

    def _item(self) -> Item:
        values = self.frame.f_locals
        return {name: values[name] for name in self.targets if type(values.get(name)) in (int, float, str)}


class LoopTracer:
    """Tells an `OwnCheckpoints` when the function enters its loop, and when a pass ends.

    Args:
        config: The function's argument, which may change without moving the loop's start.
    """

    def __init__(self, own: OwnCheckpoints, config: object = None) -> None:
        self.has_asked = False
        self._own = own
        self._config = config
        self._loops = ReportingLoops([])
        self._trace: Trace | None = None
        self._approached: dict[FrameType, Loop] = {}  # each `for` whose header is running

    @property
    def is_in_charge(self) -> bool:
        """Whether the user's own loop reports, whatever a framework does inside it or before it."""
        is_ahead = self._trace and self._loops.count
        return bool(is_ahead or self._running_loop())

    def on_get_checkpoint(self) -> None:
        """Look out for the loop, as the function has just asked for its checkpoint."""
        self.has_asked = True
        if self._is_in_followed_loop():
            return
        with contained(NOT_SAVED):
            self.stop()
            import_engine()
            frames = users_frames(sys._getframe())
            self._loops = ReportingLoops(frames)
            is_traced = self._own.due and isinstance(self._own.due.details, Counting)
            if is_traced or self._loops.may_exist:
                self._trace = Trace(frames, self._look_for_loop, self._follows)

    def before_report(self) -> None:
        self.stop()
        self._own.before_report()

    def before_save(self) -> None:
        """Make sure that the loop which is followed is the one that reports."""
        if self._is_in_followed_loop():
            return
        for frame in stack_from(sys._getframe()):
            if str(frame.f_globals.get("__name__")).partition(".")[0] in ("ray", "tune_resume"):
                continue
            for loop in flow_of(frame.f_code).loops_around(frame.f_lasti):
                if not self._loops.is_set_up(frame.f_code, loop):
                    self._follow_too_late(TracedLoop(frame, loop, self._config))
                    return

    def after_report(self) -> None:
        """Trace the rest of the pass, if it has saved or another loop that reports may follow."""
        loop = self._running_loop()
        if loop and (self._own.is_pass_open or self._loops.count > 1):
            with contained(NOT_SAVED):
                self._trace = Trace(
                    [loop.frame],
                    functools.partial(self._look_for_pass_end, loop),
                    most_calls=_MOST_CALLS_AFTER_A_REPORT,
                    on_giving_up=lambda: self._own.give_up_on_pass(loop.where),
                )

    def stop(self) -> None:
        if self._trace:
            self._trace.stop()
        self._trace = None
        self._approached = {}

    def _running_loop(self) -> TracedLoop | None:
        loop = self._own.loop
        return loop if isinstance(loop, TracedLoop) and loop.is_running else None

    def _is_in_followed_loop(self) -> bool:
        """A framework's loop counts until another takes its place."""
        loop = self._own.loop
        return loop.is_running if isinstance(loop, TracedLoop) else loop is not None

    def _follow_too_late(self, loop: TracedLoop) -> None:
        """Follow a loop whose start was missed, and which therefore has no baseline."""
        self._own.leave()
        self._own.loop = loop
        text = (
            f"The start of the loop at {loop.where} was not seen, so checkpoints carry the random generators "
            "and no variables. A resume begins anew what your own checkpoint lacks."
        )
        contained.warn_once(text, text)

    def _follows(self, code: CodeType) -> bool:
        """Tell whether a function that is called may have the loop."""
        if self._own.due:
            return code.co_name in self._own.due.loop
        return bool(self._loops.loops_in(code))

    def _is_wanted(self, frame: FrameType, loop: Loop) -> bool:
        if self._own.due and self._own.due.loop:
            return name_of(frame, loop) == self._own.due.loop
        return loop in self._loops.loops_in(frame.f_code) and self._loops.may_report(frame, loop)

    def _look_for_loop(self, frame: FrameType, is_return: bool) -> None:
        """A `for` is entered once it has its first item, and a `while` before its first test."""
        with contained_unless_passing(NOT_SAVED):
            if is_return:
                self._approached.pop(frame, None)
            elif frame not in self._approached:
                self._approach_loop_on_line(frame)
            elif frame.f_lasti > self._approached[frame].head:
                self._enter(frame, self._approached[frame])

    def _approach_loop_on_line(self, frame: FrameType) -> None:
        for loop in flow_of(frame.f_code).loops:
            if loop.line == frame.f_lineno and frame.f_lasti <= loop.head and self._is_wanted(frame, loop):
                if loop.is_for:
                    self._approached[frame] = loop
                else:
                    self._enter(frame, loop)
                return

    def _enter(self, frame: FrameType, loop: Loop) -> None:
        """Take the baseline before a loop's first pass, and fill it if the loop goes on from a checkpoint."""
        self.stop()
        traced = TracedLoop(frame, loop, self._config)
        frames = users_frames(frame)
        variables = FrameVariables()
        variables.show(frames, loop if frame in frames else None, hidden=traced.targets)
        self._own.enter(traced, {OWN: variables})

        due = self._own.due
        if due and isinstance(due.details, Counting):
            if traced.goes_back_from(due.details) and frame in frames:
                self._warn_of_going_back(traced, due.details)
            else:
                self._own.fill(is_next_pass=True)

        if loop.is_for and not traced.is_running:  # it had no items left
            self._own.due = None
            self._look_for_next_loop(frame)

    def _warn_of_going_back(self, loop: TracedLoop, saved: Counting) -> None:
        if not loop.first:  # a stream of batches, which nothing counts
            self._own.fill(is_next_pass=True)
            self._own.training.warn(
                f"takes the items of its loop at {loop.where} from the first again. "
                "Put resumable() around them."
            )
            return
        self._own.skip_fill()  # a schedule that went on would run past its end
        self._own.training.warn(
            f"has loaded the checkpoint that it saved at {_format(saved.item)}, and its loop at "
            f"{loop.where} goes on with {_format(loop.first)}. So it repeats passes, and trains too long. "
            "Save that counter, and start the loop after it."
        )

    def _look_for_pass_end(self, loop: TracedLoop, frame: FrameType, is_return: bool) -> None:
        if is_return or not loop.is_running or frame.f_lineno == loop.loop.line:
            self.stop()
            if not sys.exc_info()[1]:
                self._own.end_pass()
            if not is_return and self._loops.count > 1:
                self._trace = Trace([frame], functools.partial(self._look_for_loop_end, loop))

    def _look_for_loop_end(self, loop: TracedLoop, frame: FrameType, is_return: bool) -> None:
        if is_return or frame.f_lineno != loop.loop.line:
            self.stop()
            if is_return or not loop.is_running:
                self._look_for_next_loop(frame)

    def _look_for_next_loop(self, frame: FrameType) -> None:
        if self._loops.count > 1:
            self._trace = Trace(users_frames(frame), self._look_for_loop, self._follows)
            self._look_for_loop(frame, is_return=False)


def name_of(frame: FrameType, loop: Loop) -> tuple[object, ...]:
    """Return what tells a loop from others, also after an edit has moved its lines."""
    return frame.f_globals.get("__name__"), frame.f_code.co_name, flow_of(frame.f_code).loops.index(loop)


def _format(item: Item) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in item.items())
