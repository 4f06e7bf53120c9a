"""Long sequences of numbers as arrays. A buffer has millions of them, which pickle would take one by one."""

import contextlib
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy

Layout = tuple[Any, ...]
"""How to make a sequence of its arrays: a kind, and then the kind's own details."""

_FLOATS = {float, numpy.float16, numpy.float32, numpy.float64}
_INTEGERS = {bool, int, numpy.int8, numpy.int16, numpy.int32, numpy.int64}


def pack(values: Collection[Any], put: Callable[[numpy.ndarray], object]) -> Layout:
    """Return the layout of numbers, texts or equally long tuples of them. `put` stores a flat array."""
    types = sorted(set(map(type, values)), key=str)
    if types == [tuple] and len(widths := set(map(len, values))) == 1 and 0 not in widths:
        columns = (list(map(operator.itemgetter(at), values)) for at in range(*widths))
        return "tuples", [pack(column, put) for column in columns]
    if types == [str] and "\0" not in "".join(values):  # which numpy would strip
        texts = numpy.array(list(values))
        return "texts", put(texts.view("u4")), texts.dtype.str
    # Types are kept, since a sum of float32 priorities differs from that of the same Python floats.
    if _FLOATS.issuperset(types):
        numbers = numpy.fromiter(values, "f8", len(values))
        return "numbers", put(numbers), types, put(_type_codes(values, types)), None
    if _INTEGERS.issuperset(types):
        with contextlib.suppress(OverflowError):
            steps = numpy.diff(numpy.fromiter(values, "i8", len(values)), prepend=0)
            return "steps", put(steps), types, put(_type_codes(values, types))
    return "list", list(values)


def unpack(layout: Layout, get: Callable[[Any], numpy.ndarray]) -> list[Any]:
    match layout:
        case "tuples", columns:
            return list(zip(*(unpack(column, get) for column in columns), strict=True))
        case "texts", array, dtype:
            return list(get(array).view(dtype).tolist())
        case "steps", array, types, codes:
            return _typed(numpy.cumsum(get(array)), types, get(codes))
        case "numbers", array, types, codes, blank:
            return _typed(_swapped(get(array), blank), types, get(codes))
    return list(layout[1])


def _type_codes(values: Collection[object], types: list[type]) -> numpy.ndarray:
    if len(types) < 2:
        return numpy.zeros(0, "u1")
    codes = {cls: code for code, cls in enumerate(types)}
    return numpy.fromiter(map(codes.__getitem__, map(type, values)), "u1", len(values))


def _typed(numbers: numpy.ndarray, types: list[type], codes: numpy.ndarray) -> list[object]:
    if len(types) > 1:
        return [types[code](value) for code, value in zip(codes.tolist(), numbers.tolist(), strict=True)]
    return list(map(types[0], numbers.tolist())) if types else []


def _swapped(numbers: numpy.ndarray, blank: object) -> numpy.ndarray:
    """Return the numbers with zeros in the place of `blank` and the other way round, as format 2 has them."""
    return numpy.where(numbers == blank, 0, numpy.where(numbers == 0, blank, numbers)) if blank else numbers
