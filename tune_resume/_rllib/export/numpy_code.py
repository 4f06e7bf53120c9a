"""Trace a function that works on one observation with numpy, by giving it tensors that pass for arrays."""

from collections.abc import Callable
from typing import Any

import numpy
import torch

from tune_resume._rllib.export.tensors import Nest, constant, mapped
from tune_resume._rllib.hints import Tensor

_TORCH_NAMES = {"expand_dims": "unsqueeze", "power": "pow", "transpose": "permute", "equal": "eq"}


def on_each(function: Callable[[Any], object], batch: Nest) -> Nest:
    """Apply a function to each observation of a batch. Raises if it does what torch has no name for."""

    def on_one(observation: Nest) -> Nest:
        arrays = mapped(lambda _, tensor: _Array(tensor), observation)
        return _for_torch(function(arrays))

    return torch.vmap(on_one)(batch)


def _for_torch(value: Any) -> Any:
    def convert(_: str, item: object) -> object:
        if isinstance(item, _Array):
            return item.tensor
        return constant(item) if isinstance(item, numpy.ndarray | numpy.generic) else item

    return mapped(convert, value)


class _Array(numpy.lib.mixins.NDArrayOperatorsMixin):  # type: ignore[misc]
    """A tensor on which each of numpy's functions calls torch's function of that name."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.shape = tuple(tensor.shape)

    def __array_function__(self, function: Any, _: object, arguments: Any, options: Any) -> "_Array":
        in_torch = getattr(torch, _TORCH_NAMES.get(function.__name__, function.__name__))
        return _Array(in_torch(*_for_torch(arguments), **_for_torch(options)))

    def __array_ufunc__(self, function: Any, method: str, *operands: object, **options: object) -> "_Array":
        if method != "__call__":
            raise TypeError(f"{function.__name__}.{method} is not supported")
        options.pop("out", None)  # as in `x += 1`, which then binds the result
        tensors = [operand if isinstance(operand, _Array) else numpy.array(operand) for operand in operands]
        return self.__array_function__(function, None, tensors, options)

    def __array__(self, *args: object, **options: object) -> None:
        raise TypeError("it makes a new numpy array of the observation")

    def __getitem__(self, index: object) -> "_Array":
        return _Array(self.tensor[_for_torch(index) if isinstance(index, numpy.ndarray) else index])

    def astype(self, dtype: object, **options: object) -> "_Array":
        return _Array(self.tensor.to(constant(numpy.zeros((), dtype)).dtype))

    def __getattr__(self, name: str) -> Callable[..., "_Array"]:
        method = getattr(self.tensor, "clone" if name == "copy" else name)
        return lambda *arguments, **options: _Array(method(*_for_torch(arguments), **_for_torch(options)))
