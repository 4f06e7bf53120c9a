"""The loops around `resumable` in one start of a function: when they save, and how they catch up.

A position has a level for each loop that is running. To catch up, each level makes its items again from the
generators that it began with, drops those that are done, and has the variables filled.
"""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Literal

from tune_resume._common.containment import contained
from tune_resume._record.outages import contained_unless_passing
from tune_resume._trainables.bytecode import Loop, flow_of
from tune_resume._trainables.frames import FrameVariables, users_frames
from tune_resume._trainables.options import NOT_RESTORED, NOT_SAVED, STOPPING, Boundary
from tune_resume._trainables.saving import OWN
from tune_resume._trainables.tracing import Trace
from tune_resume._trainables.training import Randoms, Training
from tune_resume.errors import ResumeError

_POLL_S = 1.0  # between two checks for a signal
_LONG_PASS_S = 0.02  # before such a pass, reading the generators costs next to nothing
_END = object()

_Ending = Literal["", "exhausted", "left"]


@dataclass
class Level:
    """How far one loop is. It is stored by name."""

    ordinal: int  # among the loops in the same pass of the outer one
    is_first: bool  # whether all is still as the set-up left it when it begins
    at_start: Randoms
    at_pass: Randoms | None = None  # as its current pass began
    first_item: int | None = None
    done: int = 0
    has_reported: bool = False  # in its last pass


@dataclass
class LoopsPosition:
    """Where a function saved between two passes. It is stored by name."""

    levels: list[Level]
    ending: _Ending = ""  # of the only level
    reports: list[dict[str, object]] = field(default_factory=list)  # made by then, and unknown to Tune


@dataclass
class _Running:
    """A loop in this process."""

    level: Level
    frames: list[FrameType]
    loop: Loop
    sites: list[object] = field(default_factory=list)  # of the loops inside its current pass
    has_inner: bool = False


class ResumableLoops:
    """Runs the loops, in the function's thread.

    Args:
        halt: Lets Tune save, and returns when the function is to go on.
        resend: Takes the reports that a restored position holds.
        has_asked: Tells whether the function has called `get_checkpoint()`.
    """

    def __init__(
        self,
        training: Training,
        halt: Callable[[Boundary], None],
        resend: Callable[[list[dict[str, object]]], None],
        has_asked: Callable[[], bool],
    ) -> None:
        self.is_save_wanted = False  # the actor's thread sets it
        self.is_used = False
        self.variables = FrameVariables()
        self._training = training
        self._halt = halt
        self._resend = resend
        self._has_asked = has_asked
        position = training.given.state.position if training.given else None
        self.target = position if isinstance(position, LoopsPosition) else None  # until it is reached
        self._running: list[_Running] = []
        self._sites: list[object] = []  # of the outermost loops
        self._ended: list[_Running] = []  # the last outermost loop, once it is over
        self._ending: _Ending = ""
        self._has_begun = False
        self._is_saved = False  # as a checkpoint that stays
        self._next_poll = 0.0
        self._next_save = math.inf

    @property
    def is_catching_up(self) -> bool:
        """Whether the function is repeating what it did before its checkpoint."""
        return self.is_used and self.target is not None

    @property
    def is_running(self) -> bool:
        return bool(self._running)

    def position(self) -> LoopsPosition:
        """Return where the halted function is, and show its variables."""
        loops = self._running or self._ended
        self.variables.show(loops[-1].frames, loops[-1].loop)
        return LoopsPosition([loop.level for loop in loops], "" if self._running else self._ending)

    def note_report(self) -> None:
        for running in self._running:
            running.level.has_reported = True

    def note_save(self) -> None:
        self._next_save = time.monotonic() + (self._training.options.every_s or math.inf)

    def passes(self, items: Iterable[Any], every: int | None, caller: FrameType) -> Iterator[Any]:
        """Return the iterator for the `for` statement that `caller` is at, or that leads to it."""
        frames = users_frames(caller) or [caller]
        return self._iterate(items, every, frames, self._loop_of(frames, caller))

    def _iterate(
        self, items: Iterable[Any], every: int | None, frames: list[FrameType], loop: Loop
    ) -> Iterator[Any]:
        running = self._enter(frames, loop)
        level = running.level
        try:
            iterator = self._catch_up(running, items) if self.target else iter(items)
            if iterator is None:
                return
            began = 0.0
            while True:
                now = time.monotonic()
                if not self.target:
                    self._between_passes(running, every, now)
                item = next(iterator, _END)
                if item is _END:
                    break
                self._begin_pass(running, item, is_long=now - began > _LONG_PASS_S)
                began = now
                yield item
                level.done += 1
                self._give_up_on_target()
        except GeneratorExit:
            if self._is_left(running):
                level.done += 1
                self._end_at_next_line(running)
            raise
        finally:
            self._running.remove(running)

        self._give_up_on_target()
        if not self._running:
            self._end(running, "exhausted")

    def _enter(self, frames: list[FrameType], loop: Loop) -> _Running:
        """Note a loop that begins. Before the first loop, take the baseline."""
        if not self.is_used:
            self.is_used = True
            self.note_save()
            self.variables.show(frames, loop)
            with contained(NOT_SAVED):
                self._training.take_baseline({OWN: self.variables}, owns_checkpoint=True, stores_drawn=True)

        sites = self._running[-1].sites if self._running else self._sites
        is_first = not self._running and not sites
        site = [(frame.f_code, frame.f_lasti) for frame in frames]
        if site not in sites:
            sites.append(site)
        for outer in self._running:
            outer.has_inner = True
        running = _Running(Level(sites.index(site), is_first, self._training.randoms()), frames, loop)
        self._running.append(running)
        return running

    def _begin_pass(self, running: _Running, item: object, is_long: bool) -> None:
        level = running.level
        if not level.done and type(item) is int:
            level.first_item = item
        if self.target:
            self._fill(running)
            self._training.put_back(level.at_pass or level.at_start)
        else:
            level.at_pass = self._training.randoms() if is_long or running.has_inner else None
            level.has_reported = False
        running.sites.clear()
        self._is_saved = False

    def _between_passes(self, running: _Running, every: int | None, now: float) -> None:
        """Halt before the first pass, and whenever a save is due."""
        level = running.level
        is_due = every and level.done and not level.done % every
        if not self._has_begun:
            self._has_begun = True
            self._is_saved |= bool(is_due)
            self._halt("first")
        elif is_due or self.is_save_wanted:
            self._save(level)
        elif now >= self._next_poll:
            self._next_poll = now + _POLL_S
            if self._is_stopping():
                self._halt("extra")
        elif now >= self._next_save and not every:
            self._halt("extra")

    def _save(self, level: Level) -> None:
        """A checkpoint is ranked by the last result, which only a pass that has reported has made."""
        self._is_saved = True
        self._halt("ranked" if level.has_reported else "extra")

    def _is_stopping(self) -> bool:
        with contained("A function around resumable() does not save on a signal"):
            return bool(self._training.options.kv.get(STOPPING))
        return False

    def _end(self, running: _Running, ending: _Ending) -> None:
        """Save after an outermost loop, unless its last pass has just been saved."""
        self._ended = [running]
        self._ending = ending
        if not self._is_saved and (running.level.done or self.is_save_wanted):
            self._save(running.level)

    def _is_left(self, running: _Running) -> bool:
        """Tell a `break` or a `return` from an error, after which the pass is not whole."""
        frame = running.frames[-1]
        is_dropped = flow_of(frame.f_code).instruction_at(frame.f_lasti).opname == "POP_TOP"
        return is_dropped and self._running == [running] and not self.target

    def _end_at_next_line(self, running: _Running) -> None:
        """Tune stops a halted function by an exception, which Python would ignore in an iterator's end."""

        def end(*_: object) -> None:
            trace.stop()
            self._end(running, "left")

        trace = Trace(running.frames[-1:], end)

    def _catch_up(self, running: _Running, items: Iterable[Any]) -> Iterator[Any] | None:
        """Return the items that are left, or None if the checkpoint was saved after this loop."""
        assert self.target
        depth = len(self._running) - 1
        saved = self.target.levels[depth]
        if not saved.is_first:
            self._fill(running)
        if running.level.ordinal != saved.ordinal:
            return None

        vars(running.level).update(vars(saved))
        self._training.put_back(saved.at_start)
        iterator = self._after(saved, iter(items))
        if depth < len(self.target.levels) - 1:
            return iterator

        if self.target.ending == "left" and not self._training.is_changed:
            iterator = iter(())
        elif self.target.ending:  # to find that there are no more may draw numbers
            iterator = itertools.chain(list(itertools.islice(iterator, 1)), iterator)
        self._is_saved = bool(self.target.ending)
        self._fill(running)
        self._end_catching_up()
        return iterator

    def _after(self, saved: Level, iterator: Iterator[Any]) -> Iterator[Any]:
        """Drop the items that are done, unless the user's own loading has moved their start."""
        first = list(itertools.islice(iterator, min(saved.done, 1)))
        if first and type(first[0]) is int and first[0] != saved.first_item and self._has_asked():
            return itertools.chain(first, iterator)
        rest = max(saved.done - 1, 0)
        next(itertools.islice(iterator, rest, rest), None)
        return iterator

    def _fill(self, running: _Running) -> None:
        with contained_unless_passing(NOT_RESTORED):
            assert self._training.given
            self.variables.show(running.frames, running.loop)
            self._training.store.fill(self._training.given.state)

    def _end_catching_up(self) -> None:
        assert self.target and self._training.given
        self._resend(self.target.reports)
        self.target = None
        with contained(NOT_RESTORED):
            self._training.resume_generators(self._training.given.state)

    def _give_up_on_target(self) -> None:
        if self.target:
            self._training.warn(
                "goes on with the next pass, as it did not reach the inner loop in which it saved."
            )
            self._end_catching_up()

    def _loop_of(self, frames: list[FrameType], caller: FrameType) -> Loop:
        """Return the loop that iterates. Refuses what would count or begin again after a resume."""
        frame = frames[-1]
        flow = flow_of(frame.f_code)
        loop = flow.for_loop_at(frame.f_lasti)
        is_iterated = flow_of(caller.f_code).instruction_at(caller.f_lasti).opname == "GET_ITER"
        if not loop or not is_iterated or (caller is not frame and _counts_outside(frame, loop)):
            raise ResumeError(
                f"resumable() at {frame.f_code.co_filename}:{frame.f_lineno} is not what a for statement "
                "iterates, so what is around it would begin again at a resume. Put it outermost, as in "
                "`for number, item in resumable(enumerate(items)):`."
            )

        known = [(running.frames[-1], running.loop) for running in self._running]
        known.append((frame, loop))
        for outer in frames:
            for plain in flow_of(outer.f_code).loops_around(outer.f_lasti):
                if plain.is_for and (outer, plain) not in known:
                    raise ResumeError(
                        f"resumable() at {frame.f_code.co_filename}:{loop.line} is inside the loop at "
                        f"{outer.f_code.co_filename}:{plain.line}, which would begin again at a resume. "
                        "Put resumable() around the items of that loop too."
                    )
        return loop


def _counts_outside(frame: FrameType, loop: Loop) -> bool:
    """Tell whether a progress bar hides an `enumerate` or a `zip` around `resumable`."""
    flow = flow_of(frame.f_code)
    for offset in flow.header_of(loop):
        name = flow.instruction_at(offset).argval
        if name in ("resumable", "enumerate", "zip"):
            return bool(name != "resumable")
    return False
