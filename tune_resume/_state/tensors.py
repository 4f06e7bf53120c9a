"""Pickle torch's tensors as arrays.

Torch's own pickles of equal tensors differ, so they give no digest. They also fail to load on a machine that
lacks their device.
"""

import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import xxhash

Tensor = Any  # torch is optional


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
    return xxhash.xxh3_128_hexdigest(pack(tensor).data)


def reduce(tensor: Tensor) -> tuple[Any, ...]:
    """Return the `__reduce__` value of a tensor that is to load with memory of its own."""
    import torch

    is_parameter = isinstance(tensor, torch.nn.Parameter)
    learns = tensor.requires_grad and tensor.is_leaf
    return unpack, (pack(tensor), str(tensor.device), learns, is_parameter)


def reduce_view(tensor: Tensor, owner: Tensor) -> tuple[Any, ...]:
    """Return the `__reduce__` value of a tensor that is to load as a view of `owner`."""
    return view_of, (owner, tuple(tensor.shape), tensor.stride(), tensor.storage_offset())


def view_of(owner: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], offset: int) -> Tensor:
    """Make a view again as a pickle loads."""
    return owner.detach().as_strided(shape, strides, owner.storage_offset() + offset)


def base_of(tensor: Tensor) -> Tensor:
    """Return the tensor that this is a view of, or itself."""
    return tensor if tensor._base is None else tensor._base


def memory_of(tensor: Tensor) -> tuple[object, ...]:
    """Return a key that is equal for tensors which share their memory."""
    return tensor.untyped_storage().data_ptr(), tensor.device, tensor.dtype


def fills_memory(tensor: Tensor) -> bool:
    """Tell whether a tensor covers the whole of its memory, so that others can be views of it."""
    if not is_dense(tensor) or not tensor.is_contiguous():
        return False
    return bool(0 < tensor.numel() * tensor.element_size() == tensor.untyped_storage().nbytes())


def unpack(packed: Packed, device: str = "cpu", learns: bool = False, is_parameter: bool = False) -> Tensor:
    """Make a tensor on its device, or on the CPU of a process that lacks that GPU."""
    import torch

    tensor = torch.empty(packed.shape, dtype=getattr(torch, packed.dtype), device="cpu")
    pack(tensor).data[:] = packed.data
    tensor = tensor.to(device_or_cpu(device))
    return torch.nn.Parameter(tensor, learns) if is_parameter else tensor.requires_grad_(learns)


def device_or_cpu(name: str) -> Any:
    """Return a `torch.device`, which is the CPU in a process that lacks that GPU."""
    import torch

    device = torch.device(name)
    is_absent = device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count()
    return torch.device("cpu") if is_absent else device


def fill(target: Tensor, source: Tensor) -> None:
    """Give a tensor another's values in place, since optimizers and models hold it."""
    if is_lazy(target):
        target.materialize(source.shape, dtype=source.dtype)
    if (target.shape, target.dtype) == (source.shape, source.dtype):
        target.detach().copy_(source)
    else:
        target.data = source.detach().to(target.device)


def copy_of(tensor: Tensor) -> Packed:
    """Return a tensor's content, which later changes of the tensor do not reach."""
    return pack(tensor.detach().clone())


def is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def has_state_dict(value: object) -> bool:
    """Tell whether a value is one of torch's modules or optimizers."""
    torch = sys.modules.get("torch")
    return torch is not None and issubclass(type(value), torch.nn.Module | torch.optim.Optimizer)


def save_state_dict(value: Any, file: Path) -> None:
    """Write a file that `torch.load` reads. A failure leaves no file."""
    try:
        sys.modules["torch"].save(value.state_dict(), file)
    except BaseException:
        file.unlink(missing_ok=True)
        raise


def is_lazy(tensor: Tensor) -> bool:
    """Tell whether a tensor is one that a lazy module has yet to give a shape."""
    return type(tensor).__name__.startswith("Uninitialized")


def has_values(tensor: Tensor) -> bool:
    return not is_lazy(tensor) and not tensor.is_meta


def is_dense(tensor: Tensor) -> bool:
    """Tell whether a tensor has values that `pack` can read."""
    return has_values(tensor) and str(tensor.layout) == "torch.strided"
