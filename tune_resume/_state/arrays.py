"""Numpy's arrays in pickles. Their bytes go without a copy, and a view comes back as a view."""

import pickle
from typing import Any

import numpy


def is_plain(value: Any) -> bool:
    """Tell whether a value is an array that its bytes describe."""
    return type(value) is numpy.ndarray and bool(value.nbytes) and not value.dtype.hasobject


def owner_of(array: numpy.ndarray) -> numpy.ndarray:
    """Return the array whose memory this one shares, or itself if that memory is a file's or a library's."""
    owner = array
    while isinstance(owner.base, numpy.ndarray):
        owner = owner.base
    memory = owner.base.obj if isinstance(owner.base, memoryview) else owner.base
    is_ours = memory is None or isinstance(memory, bytes | bytearray)
    return owner if is_ours and is_plain(owner) and _is_dense(owner) else array


def address_of(data: memoryview) -> int:
    return int(numpy.frombuffer(data, numpy.uint8).ctypes.data)


def reduce_whole(array: numpy.ndarray) -> tuple[Any, ...]:
    """Return what `pickle` makes an array with its own memory from."""
    if not _is_dense(array):
        array = array.copy(order="K")
    memory = pickle.PickleBuffer(array.ravel(order="K").view(numpy.uint8))
    return numpy.ndarray, (array.shape, array.dtype, memory, 0, array.strides)


def reduce_view(array: numpy.ndarray, owner: numpy.ndarray) -> tuple[Any, ...]:
    """Return what `pickle` makes a view of its owner from."""
    return view_of, (owner, *layout_of(array, owner), array.flags.writeable)


def layout_of(array: numpy.ndarray, owner: numpy.ndarray) -> tuple[object, ...]:
    return array.shape, array.dtype, array.ctypes.data - owner.ctypes.data, array.strides


def view_of(
    owner: numpy.ndarray, shape: object, dtype: object, offset: int, strides: object, is_writeable: bool
) -> numpy.ndarray:
    view = numpy.ndarray(shape, dtype, owner.ravel(order="K"), offset, strides)
    if not is_writeable:
        view.flags.writeable = False
    return view


def _is_dense(array: numpy.ndarray) -> bool:
    """Tell whether an array fills its memory, in any order of its axes."""
    if array.flags.forc:
        return True
    return bool(array.transpose(numpy.argsort(array.strides)[::-1]).flags.c_contiguous)
