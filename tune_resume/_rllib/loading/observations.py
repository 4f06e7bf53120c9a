"""Make up observations for an agent, where there is no env to give any."""

import copy
from typing import Any

import numpy
from gymnasium import spaces

_WIDEST = 1e6  # a wider range only says that there is no bound


def draw(space: Any, random: numpy.random.Generator, typical: tuple[Any, Any] | None = None) -> Any:
    """Return a random observation. `typical` has the mean and the deviation of flattened observations."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        is_dict = isinstance(space, spaces.Dict)
        parts = dict(sorted(space.spaces.items()) if is_dict else enumerate(space.spaces))
        drawn = {}
        start = 0
        for key, part in parts.items():
            end = start + spaces.flatdim(part)
            drawn[key] = draw(part, random, typical and (typical[0][start:end], typical[1][start:end]))
            start = end
        return drawn if is_dict else tuple(drawn.values())

    if _may_be_mask(space) and (space.dtype.kind != "f" or random.random() < 0.5):
        mask = random.integers(2, size=space.shape)
        mask.flat[random.integers(mask.size)] = 1  # a model may count on an action that is allowed
        return mask.astype(space.dtype)
    if isinstance(space, spaces.Box):
        return _draw_box(space, random, typical)
    own = copy.deepcopy(space)
    own.seed(int(random.integers(2**31)))
    return own.sample()


def _may_be_mask(space: Any) -> bool:
    if isinstance(space, spaces.Box):
        return bool(numpy.all(space.low == 0) and numpy.all(space.high == 1))
    return isinstance(space, spaces.MultiBinary)


def _draw_box(space: Any, random: numpy.random.Generator, typical: tuple[Any, Any] | None) -> Any:
    low = space.low.astype(float)
    high = space.high.astype(float)
    if typical:
        values = random.normal(*typical).reshape(space.shape)
    else:
        is_bounded = high / 2 - low / 2 < _WIDEST
        evenly = random.uniform(numpy.where(is_bounded, low, 0), numpy.where(is_bounded, high, 0))
        values = numpy.where(is_bounded, evenly, numpy.clip(0, low, high) + random.normal(size=space.shape))
    if space.dtype.kind != "f":
        values = numpy.round(values)
    return numpy.asarray(numpy.clip(values, low, high), space.dtype)
