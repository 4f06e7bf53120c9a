"""Store long sequences as arrays. A buffer has millions of numbers, which pickle would take one by one."""

import array
import contextlib
import marshal
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy

Layout = tuple[Any, ...]
"""How to make a sequence of its arrays: a kind, and then the kind's own details."""
_Put = Callable[[numpy.ndarray], object]

_FLOATS = {float, numpy.float16, numpy.float32, numpy.float64}
_INTEGERS = {bool, int, numpy.int8, numpy.int16, numpy.int32, numpy.int64}
_BLOCK = 4096  # values, which stay in the processor's cache from one pass to the next
_NO_CODES = numpy.zeros(0, "u1")


def pack(values: Collection[Any], put: _Put, start: int = 0) -> Layout:
    """Return the layout of the values from `start` on. `put` stores a flat array.

    Types are kept, since a sum of float32 priorities differs from that of the same Python floats.
    """
    items = values if type(values) is list else list(values)
    if layout := _pack_floats(items, put, start):
        return layout
    if start:
        items = items[start:]
    if layout := _pack_small_integers(items, put):
        return layout

    types, codes = _distinct(numpy.fromiter(map(type, items), object, len(items)))
    if types == [tuple] and items[0] and len(set(map(len, items))) == 1:
        getters = map(operator.itemgetter, range(len(items[0])))
        return "tuples", [pack(list(map(getter, items)), put) for getter in getters]
    if types == [str] and "\0" not in "".join(items):  # which numpy would strip
        texts = numpy.array(items)
        return "texts", put(texts.view("u4")), texts.dtype.str
    if items and _INTEGERS.issuperset(types):
        with contextlib.suppress(OverflowError):
            return _steps(numpy.fromiter(items, "i8", len(items)), types, codes, put)
    return "list", list(items)


def _pack_floats(items: list[Any], put: _Put, start: int) -> Layout | None:
    if len(items) <= start or type(items[start]) not in _FLOATS:
        return None
    numbers = array.array("d")
    value_types = []
    for offset in range(start, len(items), _BLOCK):
        block = items[offset : offset + _BLOCK]
        value_types.append(numpy.fromiter(map(type, block), object, len(block)))
        try:
            numbers.fromlist(block)
        except (TypeError, OverflowError):
            return None
    types, codes = _distinct(numpy.concatenate(value_types))
    if not _FLOATS.issuperset(types):
        return None
    return "numbers", put(numpy.frombuffer(numbers, "f8")), types, put(codes), None


def _pack_small_integers(items: list[Any], put: _Put) -> Layout | None:
    """Pack Python's integers of 32 bits, or equally long tuples of them.

    `marshal` writes each as a tag and four bytes, several times faster than any loop over them.
    """
    if not items or type(items[0]) not in (int, tuple):
        return None
    is_tuple = type(items[0]) is tuple
    tags = b"(" + b"i" * len(items[0]) if is_tuple else b"i"
    try:
        data = marshal.dumps(items, 2)
    except ValueError:
        return None
    if len(data) != 5 * (1 + len(tags) * len(items)) or tags == b"(":
        return None

    fields = numpy.frombuffer(data, [("tag", "S1"), ("number", "<i4")], offset=5).reshape(len(items), -1)
    if (fields["tag"].view("u1") != numpy.frombuffer(tags, "u1")).any():
        return None
    numbers = fields["number"].T
    if not is_tuple:
        return _steps(numbers[0], [int], _NO_CODES, put)
    return "tuples", [_steps(column, [int], _NO_CODES, put) for column in numbers[1:]]


def _steps(numbers: numpy.ndarray, types: list[type], codes: numpy.ndarray, put: _Put) -> Layout:
    """Store integers as their differences, which stay the same when all indices of a buffer shift."""
    steps = numpy.diff(numbers.astype("i8"), prepend=0)
    return "steps", put(steps), types, put(codes)


def _distinct(value_types: numpy.ndarray) -> tuple[list[type], numpy.ndarray]:
    """Return the distinct types and, if there are several, the index of each value's type among them.

    The search ends once there are more types than can be packed together.
    """
    addresses = numpy.frombuffer(value_types.tobytes(), numpy.intp)
    types: list[type] = []
    codes = numpy.zeros(len(addresses), "u1")
    is_left = numpy.ones(len(addresses), bool)
    while is_left.any() and len(types) <= len(_INTEGERS):
        first = is_left.argmax()
        is_same = addresses == addresses[first]
        codes[is_same] = len(types)
        is_left &= ~is_same
        types.append(value_types[first])
    return types, codes if len(types) > 1 else _NO_CODES


def unpack(layout: Layout, get: Callable[[Any], numpy.ndarray]) -> list[Any]:
    """Return the values that `pack` was given. `get` reads an array that `put` has stored."""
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


def _typed(numbers: numpy.ndarray, types: list[type], codes: numpy.ndarray) -> list[object]:
    if len(types) > 1:
        return [types[code](value) for code, value in zip(codes.tolist(), numbers.tolist(), strict=True)]
    return list(map(types[0], numbers.tolist())) if types else []


def _swapped(numbers: numpy.ndarray, blank: object) -> numpy.ndarray:
    """Return the numbers with zeros in the place of `blank` and the other way round, as format 2 has them."""
    if not blank:
        return numbers
    return numpy.where(numbers == blank, 0, numpy.where(numbers == 0, blank, numbers))
