"""Pickle numpy's arrays without copying their bytes, and so that a view comes back as a view."""

import pickle
from typing import Any

import numpy


def is_plain(value: Any) -> bool:
    """Tell whether a value is an array that its bytes describe."""
    return type(value) is numpy.ndarray and bool(value.nbytes) and not value.dtype.hasobject


def owner_of(array: numpy.ndarray) -> numpy.ndarray:
    """Return the array that owns a view's memory. A view of a file or a library's memory owns itself."""
    owner = array
    while isinstance(owner.base, numpy.ndarray):
        owner = owner.base
    memory = owner.base.obj if isinstance(owner.base, memoryview) else owner.base
    is_pythons = memory is None or isinstance(memory, bytes | bytearray)
    return owner if is_pythons and is_plain(owner) and _is_dense(owner) else array


def reduce_whole(array: numpy.ndarray) -> tuple[Any, ...]:
    """Return the `__reduce__` value of an array that is to load with memory of its own."""
    if not _is_dense(array):
        array = array.copy(order="K")
    memory = pickle.PickleBuffer(array.ravel(order="K").view(numpy.uint8))
    return numpy.ndarray, (array.shape, array.dtype, memory, 0, array.strides)


def reduce_view(array: numpy.ndarray, owner: numpy.ndarray) -> tuple[Any, ...]:
    """Return the `__reduce__` value of an array that is to load as a view of `owner`."""
    return view_of, (owner, *layout_of(array, owner), array.flags.writeable)


def layout_of(array: numpy.ndarray, owner: numpy.ndarray) -> tuple[object, ...]:
    """Return the shape, the type, the offset and the strides of a view."""
    return array.shape, array.dtype, array.ctypes.data - owner.ctypes.data, array.strides


def view_of(
    owner: numpy.ndarray, shape: object, dtype: object, offset: int, strides: object, is_writeable: bool
) -> numpy.ndarray:
    """Make a view again as a pickle loads."""
    view = numpy.ndarray(shape, dtype, owner.ravel(order="K"), offset, strides)
    if not is_writeable:
        view.flags.writeable = False
    return view


def _is_dense(array: numpy.ndarray) -> bool:
    """Tell whether an array fills its memory, in any order of its axes."""
    if array.flags.forc:
        return True
    return bool(array.transpose(numpy.argsort(array.strides)[::-1]).flags.c_contiguous)
