"""The loops of a function and the variables that it will still read, from its bytecode.

The source may be missing, since a script's functions are pickled by value.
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


class Loop(NamedTuple):
    """A cycle of instructions."""

    offsets: frozenset[int]
    head: int  # the lowest offset
    line: int  # of the `for` or the `while`
    is_for: bool


class Flow:
    """Which of one code object's instructions can follow which. Get one from `flow_of`."""

    def __init__(self, code: CodeType) -> None:
        bytecode = dis.Bytecode(code)
        self._cells = {*code.co_cellvars, *code.co_freevars}
        self._steps = {step.offset: step for step in bytecode}
        self._offsets = list(self._steps)
        self._lines: dict[int, int] = {}  # by offset
        for start, end, line in code.co_lines():
            if line:
                self._lines.update(dict.fromkeys(range(start, end, 2), line))

        # What can follow each instruction: without an exception, and with or without one.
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
        found = {}
        for offset, following in self._usual.items():
            if min(following, default=offset) < offset:  # a jump backward
                for loop in self.loops_around(offset):
                    found[loop.head] = loop
        return [found[head] for head in sorted(found)]

    def instruction_at(self, offset: int) -> dis.Instruction:
        """Return the instruction at a frame's offset, which may point into the caches after it."""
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
        names = []
        left = int(loop.is_for)  # how many values have yet to be stored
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
        for loop in self.loops:
            if next(self._from(loop.head)) is step:
                return loop
        # A `for` whose body always leaves is no cycle.
        return Loop(frozenset([step.offset]), step.offset, self._lines[step.offset], True)

    def variables_in(self, offsets: Iterable[int], how: str) -> set[str]:
        """Return the variables that some instructions "LOAD" or "STORE"."""
        names = set()
        for offset in offsets:
            names |= {name for use, name in _uses(self._steps[offset]) if use == how}
        return names

    def names_in(self, loop: Loop) -> set[str]:
        """Return the variables, globals and attributes that a loop mentions."""
        steps = (self._steps[offset] for offset in loop.offsets)
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        return names | self.variables_in(loop.offsets, "LOAD")

    def live_at(self, offset: int) -> set[str]:
        """Return the variables that may be read from here on before they are set, and those of closures."""
        return self._live[self.instruction_at(offset).offset] | self._cells

    def has_later_lines(self, offset: int, loop: Loop | None = None) -> bool:
        """Tell whether other statements follow an instruction, in the same pass of a loop if one is given."""
        start = self.instruction_at(offset).offset
        among = loop.offsets - {loop.head} if loop else self._steps.keys()
        ahead = _reached(start, self._usual, among)
        return any(at > start and self._lines.get(at, 0) > self._lines[start] for at in ahead)

    @functools.cached_property
    def _live(self) -> dict[int, set[str]]:
        """By offset, the variables that may be read before they are set, by the usual backward analysis."""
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
        """Yield the instructions from an offset on, without their prefixes."""
        return (step for at, step in self._steps.items() if at >= offset and step.opname != "EXTENDED_ARG")

    def _next_of(self, offset: int) -> Iterator[int]:
        """Yield the offsets that can follow an instruction that raises nothing."""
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
                for at in _reached(offset, self._usual, self._steps.keys() & range(offset, step.argval, 2)):
                    yield at, at + 2, step.argval


@functools.lru_cache(maxsize=256)
def flow_of(code: CodeType) -> Flow:
    return Flow(code)


def _uses(step: dis.Instruction) -> list[tuple[str, str]]:
    """Return "LOAD", "STORE" or "DELETE" with the name, for each variable that an instruction uses."""
    names = step.argval if isinstance(step.argval, tuple) else [step.argval]
    return list(zip(_USE.findall(step.opname), names, strict=False))


def _reached(start: int, edges: Mapping[int, Collection[int]], among: Collection[int]) -> set[int]:
    """Return the offsets that one or more edges lead to."""
    reached = set[int]()
    waiting = [start]
    while waiting:
        for offset in edges[waiting.pop()]:
            if offset in among and offset not in reached:
                reached.add(offset)
                waiting.append(offset)
    return reached
