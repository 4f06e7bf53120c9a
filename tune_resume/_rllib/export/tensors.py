"""Nests of tensors that stand for a batch of a space's values, and what is often done to them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy
import torch
from gymnasium import spaces

from tune_resume._rllib.hints import Tensor

Nest = Any
"""A tensor or an array, or dicts and tuples of nests."""


def parts_of(nest: Nest) -> dict[Any, Any] | None:
    """Return the parts of a nest or of a space by key, or None for a single one."""
    if isinstance(nest, Mapping):
        return dict(nest)
    return dict(enumerate(nest)) if isinstance(nest, tuple | list | spaces.Tuple) else None


def named(nest: Nest, name: str) -> dict[str, Any]:
    """Return each single part of a nest or of a space, under a name such as "observation.arm.0"."""
    parts = parts_of(nest)
    if parts is None:
        return {name: nest}
    return {path: leaf for key, part in parts.items() for path, leaf in named(part, f"{name}.{key}").items()}


def mapped(function: Callable[[str, Any], object], nest: Nest, name: str = "") -> Nest:
    """Return a nest of what `function` makes of each name and single part of a nest or of a space."""
    parts = parts_of(nest)
    if parts is None:
        return function(name, nest)
    new = {key: mapped(function, part, f"{name}.{key}") for key, part in parts.items()}
    return new if isinstance(nest, Mapping) else tuple(new.values())


def constant(value: object) -> Tensor:
    """Return a tensor of a number or an array. Its floats have 32 bits, which every runtime supports."""
    return narrowed(torch.from_numpy(numpy.array(value)))


def narrowed(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor


def standardized(values: Tensor, mean: Any, deviation: Any) -> Tensor:
    """Return `(values - mean) / deviation`, also where the mean is far larger than the deviation."""
    if values.dtype == torch.float64:
        centred = values - torch.from_numpy(numpy.array(mean, float))
    else:
        rounded = numpy.float32(mean)
        centred = values.float() - constant(rounded) - constant(mean - rounded)
    return centred.float() / constant(deviation)


def joined(tensors: Iterable[Tensor]) -> Tensor:
    """Return a row of floats for each item of the batch."""
    return torch.cat([tensor.reshape(tensor.shape[0], -1).float() for tensor in tensors], dim=1)


def flattened(nest: Nest, space: Any, is_gymnasiums: bool = False) -> Tensor:
    """Flatten values, and code choices one-hot. Unlike gymnasium, RLlib sorts keys and counts from 0."""
    return joined(_coded(nest, space, is_gymnasiums))


def _coded(nest: Nest, space: Any, is_gymnasiums: bool) -> Iterator[Tensor]:
    if parts := parts_of(space):
        for key in parts if is_gymnasiums else sorted(parts):
            yield from _coded(nest[key], parts[key], is_gymnasiums)
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        start = getattr(space, "start", 0) if is_gymnasiums else 0
        choices = (nest.long() - constant(start)).reshape(nest.shape[0], -1)
        counts = numpy.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n)
        for index, count in enumerate(counts):
            yield choices[:, index : index + 1] == torch.arange(int(count))
    else:
        yield nest
