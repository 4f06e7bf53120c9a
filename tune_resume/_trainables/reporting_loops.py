"""Predict which of the user's loops may report, since the baseline must precede such a loop's first pass.

The prediction follows the names in the bytecode, from the running frames to all of the user's code that they
can reach. It only says where to trace. The first report shows whether it was right.
"""

import functools
import inspect
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from tune_resume._state.variables import Variables, is_project_module, is_users
from tune_resume._trainables.bytecode import Loop, flow_of
from tune_resume._trainables.frames import offset_of

_REPORT = "report"


class ReportingLoops:
    """The loops ahead of some frames, which have just asked for the checkpoint, that lead to a report."""

    def __init__(self, frames: Sequence[FrameType]) -> None:
        self._asked_at = {frame.f_code: offset_of(frame) for frame in frames}
        self._names = {_REPORT}  # of `report`, and of the functions that lead to it
        self._codes: set[CodeType] = set()
        self._seen: dict[int, object] = {}
        self._methods: set[CodeType] = set()
        for frame in frames:
            self._visit_code(frame.f_code, frame.f_globals)
            self._visit(frame.f_locals.values())
        self._seen.clear()

        self._reporters: set[CodeType] = set()  # the functions that lead to a report
        others = self._codes - self._asked_at.keys()
        while found := {code for code in others - self._reporters if self._names & _names_in(code)}:
            self._reporters |= found
            self._names |= {code.co_name for code in found}
        self.loops_in = functools.cache(self._loops_in)

    @functools.cached_property
    def count(self) -> int:
        """How many loops name something that reports."""
        codes = self._reporters | self._asked_at.keys()
        return sum(self._is_named(code, loop) for code in codes for loop in self.loops_in(code))

    @property
    def may_exist(self) -> bool:
        """Whether there is such a loop, or a function that reports and could be handed to one."""
        return bool(self.count or self._reporters - self._methods)

    def may_report(self, frame: FrameType, loop: Loop) -> bool:
        """Tell whether a loop that is about to begin names a function that reports, also by a variable."""
        values = map(frame.f_locals.get, flow_of(frame.f_code).names_in(loop))
        is_handed = any(type(value) is FunctionType and value.__code__ in self._reporters for value in values)
        return is_handed or self._is_named(frame.f_code, loop)

    def is_set_up(self, code: CodeType, loop: Loop) -> bool:
        """Tell whether a loop, say over folds, asks for the checkpoint in each pass."""
        return self._asked_at.get(code) in loop.offsets

    def _loops_in(self, code: CodeType) -> list[Loop]:
        loops = flow_of(code).loops if code in self._codes else []
        return [loop for loop in loops if not self.is_set_up(code, loop)]

    def _is_named(self, code: CodeType, loop: Loop) -> bool:
        return not self._names.isdisjoint(flow_of(code).names_in(loop))

    def _visit_code(self, code: CodeType, namespace: dict[str, Any]) -> None:
        if code in self._codes:
            return
        self._codes.add(code)
        used = {name: namespace[name] for name in code.co_names if name in namespace}
        self._names |= {name for name, value in used.items() if _is_report(value)}
        self._visit(used.values())
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._visit_code(constant, namespace)

    def _visit(self, values: Iterable[object]) -> None:
        for value in list(values):
            if id(value) not in self._seen:
                self._seen[id(value)] = value
                self._visit(self._parts_of(value))

    def _parts_of(self, value: Any) -> Iterator[object]:
        """Yield the values through which a value may lead to more of the user's code."""
        cls = type(value)  # a proxy may raise at any other access
        if cls is FunctionType:
            yield vars(value).get("__wrapped__")
            if is_users(value) and value.__code__ not in self._asked_at:
                self._visit_code(value.__code__, value.__globals__)
                yield from Variables(value).copy().values()
        elif cls in (MethodType, staticmethod, classmethod):
            yield value.__func__
        elif cls is functools.partial:
            yield value.func
        elif cls is ModuleType:
            if is_project_module(value.__name__):
                yield from vars(value).values()
        elif not issubclass(cls, type):
            yield cls
        else:
            for base in filter(is_users, value.__mro__):
                members = vars(base).values()
                self._methods |= {member.__code__ for member in members if inspect.isfunction(member)}
                yield from members


def _names_in(code: CodeType) -> set[str]:
    return {*code.co_names, *code.co_freevars}


def _is_report(value: object) -> bool:
    return type(value) is FunctionType and value.__name__ == _REPORT
