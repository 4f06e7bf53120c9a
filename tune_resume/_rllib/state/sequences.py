"""Long sequences of numbers as arrays. A buffer has millions of them, which pickle would take one by one."""

import array
import contextlib
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy

Layout = tuple[Any, ...]
"""How to make a sequence of its arrays: a kind, and then the kind's own details."""

_FLOATS = {float, numpy.float16, numpy.float32, numpy.float64}
_INTEGERS = {bool, int, numpy.int8, numpy.int16, numpy.int32, numpy.int64}
_MOST_TYPES = len(_INTEGERS)  # values of more types cannot be packed


def pack(values: Collection[Any], put: Callable[[numpy.ndarray], object]) -> Layout:
    """Return the layout of numbers, texts or equally long tuples of them. `put` stores a flat array.

    Each step is one pass in C. Types are kept, since a sum of float32 differs from that of Python's floats.
    """
    types, codes = _types_of(values)
    if types == [tuple] and len(widths := set(map(len, values))) == 1 and 0 not in widths:
        columns = (list(map(operator.itemgetter(at), values)) for at in range(*widths))
        return "tuples", [pack(column, put) for column in columns]
    if types == [str] and "\0" not in "".join(values):  # which numpy would strip
        texts = numpy.array(list(values))
        return "texts", put(texts.view("u4")), texts.dtype.str
    if _FLOATS.issuperset(types):
        numbers = numpy.frombuffer(array.array("d", values), "f8")
        return "numbers", put(numbers), types, put(codes), None
    if _INTEGERS.issuperset(types):
        with contextlib.suppress(OverflowError):
            steps = numpy.diff(numpy.fromiter(values, "i8", len(values)), prepend=0)
            return "steps", put(steps), types, put(codes)
    return "list", list(values)


def unpack(layout: Layout, get: Callable[[Any], numpy.ndarray]) -> list[Any]:
    match layout:
        case "tuples", columns:
            return list(zip(*(unpack(column, get) for column in columns), strict=True))
        case "texts", column, dtype:
            return list(get(column).view(dtype).tolist())
        case "steps", column, types, codes:
            return _typed(numpy.cumsum(get(column)), types, get(codes))
        case "numbers", column, types, codes, blank:
            return _typed(_swapped(get(column), blank), types, get(codes))
    return list(layout[1])


def _types_of(values: Collection[object]) -> tuple[list[type], numpy.ndarray]:
    """Return the types among some values, and if there are several, the position of each value's type."""
    each = numpy.fromiter(map(type, values), object, len(values))
    addresses = numpy.frombuffer(each.tobytes(), numpy.intp)
    types: list[type] = []
    codes = numpy.zeros(len(each), "u1")
    is_left = numpy.ones(len(each), bool)
    while is_left.any() and len(types) <= _MOST_TYPES:
        first = is_left.argmax()
        is_same = addresses == addresses[first]
        codes[is_same] = len(types)
        is_left &= ~is_same
        types.append(each[first])
    return types, codes if len(types) > 1 else codes[:0]


def _typed(numbers: numpy.ndarray, types: list[type], codes: numpy.ndarray) -> list[object]:
    if len(types) > 1:
        return [types[code](value) for code, value in zip(codes.tolist(), numbers.tolist(), strict=True)]
    return list(map(types[0], numbers.tolist())) if types else []


def _swapped(numbers: numpy.ndarray, blank: object) -> numpy.ndarray:
    """Return the numbers with zeros in the place of `blank` and the other way round, as format 2 has them."""
    return numpy.where(numbers == blank, 0, numpy.where(numbers == 0, blank, numbers)) if blank else numbers
