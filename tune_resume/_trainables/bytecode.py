"""The loops of a function and the variables that it will still read, from its bytecode.

The source may be missing, since a script's functions travel by value.
"""

import bisect
import collections
import dis
import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import CodeType
from typing import NamedTuple

_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_PLAIN_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD_NO_INTERRUPT")
_USE = re.compile("(LOAD|STORE|DELETE)_(?:FAST|DEREF)")  # from Python 3.13 on, an instruction may have two

_Edges = Mapping[int, Collection[int]]


class Loop(NamedTuple):
    """A cycle of instructions."""

    offsets: frozenset[int]
    head: int  # the first of them
    line: int  # of the `for` or the `while`
    is_for: bool


class Flow:
    """Which of one code object's instructions can follow which. Get one from `flow_of`."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._code = code
        self._steps = {step.offset: step for step in bytecode}
        self._offsets = list(self._steps)
        self._lines = {
            at: line for start, end, line in code.co_lines() if line for at in range(start, end, 2)
        }
        self._usual = {offset: list(self._next_of(offset)) for offset in self._offsets}
        self._after = {offset: set(following) for offset, following in self._usual.items()}
        for start, end, handler in self._guarded(bytecode):
            for offset in self._steps.keys() & range(start, end, 2):
                self._after[offset].add(handler)
        self._before = collections.defaultdict[int, set[int]](set)
        for offset, following in self._after.items():
            for other in following:
                self._before[other].add(offset)

    @functools.cached_property
    def loops(self) -> list[Loop]:
        """All loops, each before those inside it."""
        backward = (offset for offset in self._offsets if min(self._usual[offset], default=offset) < offset)
        found = {loop.head: loop for offset in backward for loop in self.loops_around(offset)}
        return [found[head] for head in sorted(found)]

    def instruction_at(self, offset: int) -> dis.Instruction:
        """A frame's offset may point into the caches after an instruction."""
        return self._steps[self._offsets[bisect.bisect_right(self._offsets, offset) - 1]]

    def loops_around(self, offset: int) -> Iterator[Loop]:
        """Yield the loops that an instruction is in, from the outside in."""
        start = self.instruction_at(offset).offset
        among = set(self._offsets)
        while start in among:
            cycle = _reached(start, self._after, among) & _reached(start, self._before, among)
            if not cycle:
                return
            head = min(cycle)
            line = min(self._lines[at] for at in cycle if at in self._lines)
            yield Loop(frozenset(cycle), head, line, next(self._from(head)).opname == "FOR_ITER")
            among = cycle - {head}

    def targets_of(self, loop: Loop) -> list[str]:
        """Return the variables that a `for` binds to each item."""
        steps = self._from(loop.head)
        next(steps)
        names: list[str] = []
        left = int(loop.is_for)
        while left > 0:
            step = next(steps)
            stored = [name for use, name in _uses(step) if use == "STORE"][:left]
            if step.opname == "UNPACK_SEQUENCE":
                left += step.argval - 1
            elif not stored:
                break
            names += stored
            left -= len(stored)
        return names

    def header_of(self, loop: Loop) -> list[int]:
        """Return the instructions with which a `for` makes its items."""
        return [at for at in self._offsets if at < loop.head and self._lines.get(at, 0) >= loop.line]

    def for_loop_at(self, offset: int) -> Loop | None:
        """Return the `for` that is asking for its iterator or its next item here, if one is."""
        steps = self._from(self.instruction_at(offset).offset)
        step = next(steps)
        if step.opname == "GET_ITER":
            step = next(steps)
        if step.opname != "FOR_ITER":
            return None
        # One whose body always leaves is no cycle.
        alone = Loop(frozenset([step.offset]), step.offset, self._lines[step.offset], True)
        return next(
            (loop for loop in self.loops if loop.is_for and next(self._from(loop.head)) is step), alone
        )

    def variables_in(self, offsets: Iterable[int], how: str) -> set[str]:
        """Return the variables that some instructions "LOAD" or "STORE"."""
        return {name for offset in offsets for use, name in _uses(self._steps[offset]) if use == how}

    def names_in(self, loop: Loop) -> set[str]:
        """Return the variables, globals and attributes that a loop mentions."""
        steps = (self._steps[offset] for offset in loop.offsets)
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        return names | self.variables_in(loop.offsets, "LOAD")

    def live_at(self, offset: int) -> set[str]:
        """Return the variables that may be read from here on before they are set, and those of closures."""
        return {
            *self._live[self.instruction_at(offset).offset],
            *self._code.co_cellvars,
            *self._code.co_freevars,
        }

    def has_later_lines(self, offset: int, loop: Loop | None = None) -> bool:
        """Tell whether other statements follow an instruction, in the same pass of a loop if one is given."""
        start = self.instruction_at(offset).offset
        among = loop.offsets - {loop.head} if loop else self._steps.keys()
        return any(
            self._lines.get(at, 0) > self._lines[start]
            for at in _reached(start, self._usual, among)
            if at > start
        )

    @functools.cached_property
    def _live(self) -> dict[int, set[str]]:
        live = {offset: set[str]() for offset in self._offsets}
        waiting = list(self._offsets)
        while waiting:
            offset = waiting.pop()
            names = set[str]().union(*(live[other] for other in self._after[offset]))
            for use, name in reversed(_uses(self._steps[offset])):
                if use == "STORE":
                    names.discard(name)
                else:
                    names.add(name)
            if names != live[offset]:
                live[offset] = names
                waiting += self._before[offset]
        return live

    def _from(self, offset: int) -> Iterator[dis.Instruction]:
        return (step for at, step in self._steps.items() if at >= offset and step.opname != "EXTENDED_ARG")

    def _next_of(self, offset: int) -> Iterator[int]:
        step = self._steps[offset]
        if step.opcode in _JUMPS and not step.opname.startswith("SETUP_"):
            yield step.argval
        if step.opname not in (*_ENDS, *_PLAIN_JUMPS) and offset != self._offsets[-1]:
            yield self._offsets[bisect.bisect_right(self._offsets, offset)]

    def _guarded(self, bytecode: dis.Bytecode) -> Iterator[tuple[int, int, int]]:
        """Yield each range of offsets that has a handler. Python 3.10 has instructions for the table."""
        for entry in getattr(bytecode, "exception_entries", ()):
            yield entry.start, entry.end, entry.target
        for offset, step in self._steps.items():
            if step.opcode in _JUMPS and step.opname.startswith("SETUP_"):
                inside = _reached(offset, self._usual, self._steps.keys() & range(offset, step.argval, 2))
                yield from ((at, at + 2, step.argval) for at in inside)


@functools.lru_cache(maxsize=256)
def flow_of(code: CodeType) -> Flow:
    return Flow(code)


def _uses(step: dis.Instruction) -> list[tuple[str, str]]:
    names = step.argval if isinstance(step.argval, tuple) else [step.argval]
    return list(zip(_USE.findall(step.opname), names, strict=False))


def _reached(start: int, edges: _Edges, among: Collection[int]) -> set[int]:
    """Return the offsets that one or more edges lead to."""
    reached = set[int]()
    waiting = [start]
    while waiting:
        for offset in edges[waiting.pop()]:
            if offset in among and offset not in reached:
                reached.add(offset)
                waiting.append(offset)
    return reached
