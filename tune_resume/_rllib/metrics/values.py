"""Turn whatever was logged into numbers."""

import logging
import operator
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

logger = logging.getLogger(__name__)

_LIMIT = 9e18  # Beyond this numpy holds an int as an object.
PLAIN = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32})
_SEQUENCES = (list, tuple, deque, range)
_MAX_DEPTH = 16  # Ends a dict that holds itself.


@dataclass(frozen=True)
class Rejected:
    """A stand-in for a value that has no place in statistics, and that may not even pickle."""

    kind: str


def is_plain(value: Any) -> bool:
    """Tell whether a value is an ordinary number that needs no conversion. NaN is not."""
    return type(value) in PLAIN and bool(-_LIMIT < value < _LIMIT)


def numbers_by_name(name: str, value: object, depth: int = 0) -> Iterator[tuple[str, object]]:
    """Yield the numbers in `value` by name, with dicts opened as `name/key` and `None` left out."""
    if is_plain(value):
        yield name, value
    elif isinstance(value, Mapping) and depth < _MAX_DEPTH:
        for key, item in value.items():
            yield from numbers_by_name(f"{name}/{key}", item, depth + 1)
    elif (result := numeric(value)) is not None:
        yield name, result


def numeric(value: object) -> object:
    """Return a number or a rectangular block of numbers (untouched if it is one), `None`, or `Rejected`."""
    if value is None or isinstance(value, Rejected):
        return value
    try:
        converted = _convert(value)
    except Exception:  # The conversions are the value's own code.
        logger.debug("A custom metric does not convert to numbers.", exc_info=True)
        return Rejected(type(value).__name__)
    if isinstance(converted, _SEQUENCES) and not _is_rectangular(converted):
        return Rejected(f"ragged {type(value).__name__}")
    return converted


def untensored(value: object) -> object:
    """Return a torch or TensorFlow tensor as a number or a list, and anything else as it is."""
    if hasattr(value, "detach") and hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__module__.startswith("tensorflow") and hasattr(value, "numpy"):
        return np.asarray(value.numpy()).tolist()
    return value


def _convert(value: Any) -> object:
    """Return the value as numbers, or the very same object if it needs no change. Raise for anything else."""
    if is_plain(value):
        return value
    value = untensored(value)
    if isinstance(value, _SEQUENCES):
        items = [_convert(item) for item in value if item is not None]
        is_unchanged = len(items) == len(value) and all(map(operator.is_, items, value))
        return value if is_unchanged else items
    if hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            return value if isinstance(value, np.ndarray | np.generic) else array
        if array.dtype.kind == "O":
            return _convert(array.tolist())
    elif hasattr(value, "__float__") or hasattr(value, "__index__"):  # Not text such as "1.5".
        return float(value)
    raise TypeError(type(value))


def _is_rectangular(value: object) -> bool:
    try:
        return bool(np.asarray(value).dtype != object)  # Older numpy makes objects of ragged lists.
    except ValueError:
        return False
