"""Torch's tensors as arrays. Torch's own pickles differ from one to the next, and insist on their device."""

import hashlib
from typing import Any, NamedTuple

import numpy

from tune_resume._rllib.hints import Tensor


class Packed(NamedTuple):
    """A tensor's content. Its bytes are a view, where the tensor is on the CPU."""

    data: numpy.ndarray
    dtype: str
    shape: tuple[int, ...]


def pack(tensor: Tensor) -> Packed:
    import torch

    flat = tensor.detach().cpu().contiguous().reshape(-1)
    data = flat.as_strided(flat.shape, (1,)).view(torch.uint8).numpy()
    return Packed(data, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))


def digest(tensor: Tensor) -> str:
    return hashlib.sha1(pack(tensor).data, usedforsecurity=False).hexdigest()


def reduce(tensor: Tensor) -> tuple[Any, ...]:
    """Return what `pickle` makes a tensor again from."""
    import torch

    is_parameter, learns = isinstance(tensor, torch.nn.Parameter), tensor.requires_grad and tensor.is_leaf
    return unpack, (pack(tensor), str(tensor.device), learns, is_parameter)


def unpack(packed: Packed, device: str = "cpu", learns: bool = False, is_parameter: bool = False) -> Tensor:
    """Make a tensor on its device, or on the CPU of a process that lacks that GPU."""
    import torch

    place = torch.device(device)
    is_absent = place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count()
    tensor = torch.empty(packed.shape, dtype=getattr(torch, packed.dtype))
    pack(tensor).data[:] = packed.data
    tensor = tensor.to("cpu" if is_absent else place)
    return torch.nn.Parameter(tensor, learns) if is_parameter else tensor.requires_grad_(learns)


def fill(target: Tensor, source: Tensor) -> None:
    """Give a tensor another's values, where optimizers and models hold it."""
    if (target.shape, target.dtype) == (source.shape, source.dtype):
        target.detach().copy_(source)
    else:
        target.data = source.detach().to(target.device)


def copy_of(tensor: Tensor) -> Packed:
    return pack(tensor.detach().clone())


def is_dense(tensor: Tensor) -> bool:
    """Tell whether a tensor has values that `pack` can read."""
    is_lazy = type(tensor).__name__.startswith("Uninitialized")
    return not is_lazy and str(tensor.layout) == "torch.strided" and not tensor.is_meta
