"""Copy a loaded value into the built object, in place, since code that we cannot see may hold that object."""

import collections
import gc
from typing import Any

import numpy

from tune_resume import handles
from tune_resume._common import generators
from tune_resume._state import arrays


def refill(target: Any, source: Any, inside: dict[int, object]) -> bool:
    """Make `target` equal to `source`, and return whether that could be done.

    Args:
        inside: The objects of the source's pickle, by their numbers.
    """
    if target is source or type(target) is not type(source) or id(target) in handles.lazy_values():
        return False
    if isinstance(target, numpy.ndarray):
        return _refill_array(target, source, inside)
    if generators.is_generator(target):
        generators.copy_state(source, target)
        return True

    cls = type(target)
    if cls in (dict, set, collections.defaultdict, collections.OrderedDict):
        add_all = target.update
    elif cls is list or (cls is collections.deque and target.maxlen == source.maxlen):
        add_all = target.extend
    else:
        return False
    if any(item is source for item in gc.get_referents(*inside.values())):  # the source holds itself
        return False
    target.clear()
    add_all(source)
    return True


def _refill_array(target: numpy.ndarray, source: numpy.ndarray, inside: dict[int, object]) -> bool:
    """For a view, refill the whole of its owner, which later views of the loaded memory then get too."""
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
