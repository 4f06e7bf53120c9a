"""Find the loop of a function that saves its own checkpoints, and the ends of its passes, by tracing.

It traces from `get_checkpoint()` to the loop's first pass, and from a report to the end of that pass if
statements follow. The training itself runs untraced.
"""

import sys
from dataclasses import dataclass
from types import CodeType, FrameType

from tune_resume._common.containment import contained
from tune_resume._record.outages import contained_unless_passing
from tune_resume._state.fingerprints import fingerprint
from tune_resume._trainables.bytecode import Loop, flow_of
from tune_resume._trainables.frames import FrameVariables, offset_of, stack_from, users_frames
from tune_resume._trainables.own_checkpoints import OwnCheckpoints, Position, Rest
from tune_resume._trainables.reporting_loops import ReportingLoops
from tune_resume._trainables.state import OWN
from tune_resume._trainables.tracing import Trace
from tune_resume._trainables.training import NOT_SAVED

_MOST_CALLS_AFTER_A_REPORT = 200_000  # which tracing makes about a tenth of a second slower

Item = dict[str, object]
"""The numbers and texts that a `for` has bound, by their variables."""


@dataclass
class Counting:
    """What tells whether a loop goes on from its checkpoint, or begins again. It is stored by name."""

    first: Item
    item: Item
    given: dict[str, int]  # digests of the variables that decide where it begins


class TracedLoop:
    """A loop in a running frame. Make it as the loop begins."""

    def __init__(self, frame: FrameType, loop: Loop, config: object) -> None:
        self.frame = frame
        self.loop = loop
        self.where = f"{frame.f_code.co_filename}:{loop.line}"
        self._flow = flow_of(frame.f_code)
        self.targets = self._flow.targets_of(loop)
        self._first = self._item() if self.is_running else {}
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
            has_rest |= any(flow_of(one.f_code).has_later_lines(one.f_lasti) for one in inner)
        counting = Counting(self._first, self._item(), self._given)
        return Position(name_of(self.frame, self.loop), counting, Rest.UNKNOWN if has_rest else Rest.NONE)

    def goes_back_from(self, saved: Counting) -> bool:
        """Tell whether it will take passes again that came before the checkpoint."""
        if not self.loop.is_for or not self.is_running:
            return False
        if self._first == saved.first:
            return self._given == saved.given
        return self._first == saved.item

    def begins_with(self) -> Item:
        return self._first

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
        self._loops: ReportingLoops | None = None
        self._trace: Trace | None = None
        self._approached: dict[FrameType, Loop] = {}  # each `for` whose header is running

    @property
    def is_in_charge(self) -> bool:
        """Whether the user's own loop reports, whatever a framework does inside it or before it."""
        loop = self._own.loop
        is_ahead = bool(self._trace and self._loops and self._loops.count)
        return is_ahead or (isinstance(loop, TracedLoop) and loop.is_running)

    def on_asking(self) -> None:
        """Look out for the loop, as the function has just asked for its checkpoint."""
        self.has_asked = True
        if self._is_in_followed_loop():
            return
        with contained(NOT_SAVED):
            frames = users_frames(sys._getframe())
            self.stop()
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
            is_ours = str(frame.f_globals.get("__name__")).partition(".")[0] in ("ray", "tune_resume")
            around = () if is_ours else flow_of(frame.f_code).loops_around(frame.f_lasti)
            found = [one for one in around if not (self._loops and self._loops.is_set_up(frame.f_code, one))]
            if found:
                self._follow_too_late(TracedLoop(frame, found[0], self._config))
                return

    def after_report(self) -> None:
        loop = self._own.loop
        has_others = self._loops and self._loops.count > 1
        if isinstance(loop, TracedLoop) and loop.is_running and (self._own.is_pass_open or has_others):
            with contained(NOT_SAVED):
                self._trace = Trace(
                    [loop.frame],
                    self._look_for_pass_end,
                    most_calls=_MOST_CALLS_AFTER_A_REPORT,
                    on_giving_up=lambda: self._own.give_up_on_pass(loop.where),
                )

    def stop(self) -> None:
        if self._trace:
            self._trace.stop()
        self._trace = None
        self._approached = {}

    def _is_in_followed_loop(self) -> bool:
        """A framework's loop counts until another takes its place."""
        loop = self._own.loop
        return loop.is_running if isinstance(loop, TracedLoop) else loop is not None

    def _follow_too_late(self, loop: TracedLoop) -> None:
        self._own.leave()
        self._own.loop = loop
        text = (
            f"The start of the loop at {loop.where} was not seen, so checkpoints carry the random generators "
            "and no variables. A resume begins anew what your own checkpoint lacks."
        )
        contained.warn_once(text, text)

    def _follows(self, code: CodeType) -> bool:
        if self._own.due:
            return code.co_name in self._own.due.loop
        return bool(self._loops and self._loops.loops_in(code))

    def _is_wanted(self, frame: FrameType, loop: Loop) -> bool:
        if self._own.due and self._own.due.loop:
            return name_of(frame, loop) == self._own.due.loop
        return bool(
            self._loops and loop in self._loops.loops_in(frame.f_code) and self._loops.may_report(frame, loop)
        )

    def _look_for_loop(self, frame: FrameType, is_return: bool) -> None:
        """A `for` is entered once it has its first item, and a `while` before its first test."""
        with contained_unless_passing(NOT_SAVED):
            loop = self._approached.get(frame)
            if is_return:
                self._approached.pop(frame, None)
            elif loop and frame.f_lasti > loop.head:
                self._enter(frame, loop)
            elif not loop:
                here = (loop for loop in flow_of(frame.f_code).loops if loop.line == frame.f_lineno)
                loop = next(
                    (loop for loop in here if frame.f_lasti <= loop.head and self._is_wanted(frame, loop)),
                    None,
                )
                if loop and loop.is_for:
                    self._approached[frame] = loop
                elif loop:
                    self._enter(frame, loop)

    def _enter(self, frame: FrameType, loop: Loop) -> None:
        self.stop()
        traced = TracedLoop(frame, loop, self._config)
        frames = users_frames(frame)
        variables = FrameVariables()
        variables.show(frames, loop if frame in frames else None, but=traced.targets)
        self._own.enter(traced, {OWN: variables})
        due = self._own.due
        if not due or not isinstance(due.details, Counting):
            pass
        elif not traced.goes_back_from(due.details) or frame not in frames:
            self._own.fill(is_next_pass=True)
        else:
            self._name_going_back(traced, due.details)
        if loop.is_for and not traced.is_running:  # it had no items left
            self._own.due = None
            self._look_for_next_loop(frame)

    def _name_going_back(self, loop: TracedLoop, saved: Counting) -> None:
        first = loop.begins_with()
        if not first:  # a stream of batches, which nothing counts
            self._own.fill(is_next_pass=True)
            self._own.training.say(
                f"takes the items of its loop at {loop.where} from the first again. "
                "Put resumable() around them."
            )
            return
        self._own.skip_fill()  # a schedule that went on would run past its end
        self._own.training.say(
            f"has loaded the checkpoint that it saved at {_spelled(saved.item)}, and its loop at "
            f"{loop.where} goes on with {_spelled(first)}. So it repeats passes, and trains too long. "
            "Save that counter, and start the loop after it."
        )

    def _look_for_pass_end(self, frame: FrameType, is_return: bool) -> None:
        loop = self._own.loop
        assert isinstance(loop, TracedLoop)
        has_left = is_return or not loop.is_running
        if has_left or frame.f_lineno == loop.loop.line:
            self.stop()
            if not sys.exc_info()[1]:
                self._own.end_pass()
            if not is_return and self._loops and self._loops.count > 1:
                self._trace = Trace([frame], self._look_for_loop_end)

    def _look_for_loop_end(self, frame: FrameType, is_return: bool) -> None:
        loop = self._own.loop
        assert isinstance(loop, TracedLoop)
        if is_return or frame.f_lineno != loop.loop.line:
            self.stop()
            if is_return or not loop.is_running:
                self._look_for_next_loop(frame)

    def _look_for_next_loop(self, frame: FrameType) -> None:
        if self._loops and self._loops.count > 1:
            self._trace = Trace(users_frames(frame), self._look_for_loop, self._follows)
            self._look_for_loop(frame, is_return=False)


def name_of(frame: FrameType, loop: Loop) -> tuple[object, ...]:
    """Return what tells a loop from others, also after an edit has moved its lines."""
    return frame.f_globals.get("__name__"), frame.f_code.co_name, flow_of(frame.f_code).loops.index(loop)


def _spelled(item: Item) -> str:
    return ", ".join(f"{name} = {value!r}" for name, value in item.items())
