"""Give a built object the content of a loaded one, since code out of our sight may hold it."""

import collections
import gc
from typing import Any

import numpy

from tune_resume import handles
from tune_resume._common import generators
from tune_resume._state import arrays


def refill(target: Any, source: Any, inside: dict[int, object]) -> bool:
    """Make `target` equal to `source` if that can be done. `inside` has the objects in its pickle."""
    if target is source or type(target) is not type(source) or id(target) in handles.lazy_values():
        return False
    if isinstance(target, numpy.ndarray):
        return _refill_array(target, source, inside)
    if generators.is_generator(target):
        generators.copy_state(source, target)
        return True
    is_mapping = type(target) in (dict, set, collections.defaultdict, collections.OrderedDict)
    is_sequence = type(target) is list or (
        type(target) is collections.deque and target.maxlen == source.maxlen
    )
    if not (is_mapping or is_sequence) or _holds_itself(source, inside):
        return False
    target.clear()
    if is_mapping:
        target.update(source)
    else:
        target.extend(source)
    return True


def _refill_array(target: numpy.ndarray, source: numpy.ndarray, inside: dict[int, object]) -> bool:
    """Refill the whole memory of a view, and have later views of the loaded memory be of the target's."""
    owner = arrays.owner_of(target)
    loaded = arrays.owner_of(source)
    if loaded is source:  # a copy, also of memory that is not Python's
        if owner is not target and owner.nbytes != target.nbytes:
            return False
        return _copy(source, target)
    if arrays.layout_of(target, owner) != arrays.layout_of(source, loaded):
        return False
    if owner is loaded:
        return True
    numbers = [number for number, value in inside.items() if value is loaded]
    if not numbers or owner.strides != loaded.strides or not _copy(loaded, owner):
        return False
    inside[numbers[0]] = owner
    return True


def _copy(source: numpy.ndarray, target: numpy.ndarray) -> bool:
    fits = target.flags.writeable and (target.shape, target.dtype) == (source.shape, source.dtype)
    if fits:
        target[...] = source
    return bool(fits)


def _holds_itself(source: object, inside: dict[int, object]) -> bool:
    return any(item is source for item in gc.get_referents(*inside.values()))
