"""Gymnasium's wrappers, repeated in torch."""

from typing import Any

import numpy
import torch

from tune_resume._rllib.export import numpy_code
from tune_resume._rllib.export.memory import Memory
from tune_resume._rllib.export.tensors import Nest, flattened, mapped, named, standardized


def through_wrapper(wrapper: Any, observation: Nest, memory: Memory, name: str) -> Nest:
    """Return what a wrapper makes of a batch of observations. `name` is for what it remembers."""
    method = getattr(type(wrapper), "observation", type(wrapper).step)
    owner = method.__qualname__.partition(".")[0]
    if owner == "NormalizeObservation":
        learned = wrapper.obs_rms
        return standardized(observation, learned.mean, numpy.sqrt(learned.var + wrapper.epsilon))
    if owner == "FrameStackObservation":
        firsts = {} if wrapper.padding_type == "reset" else named(wrapper.padding_value, name)

        def stack(path: str, frame: Any) -> Any:
            return torch.stack(memory.latest(path, frame, int(wrapper.stack_size), firsts.get(path)), dim=1)

        return mapped(stack, observation, name)
    if owner == "FrameStack":  # its name before gymnasium 1.0
        return torch.stack(memory.latest(name, observation, wrapper.num_stack), dim=1)
    if type(wrapper).__name__ == "FlattenObservation":
        return flattened(observation, wrapper.env.observation_space, is_gymnasiums=True)
    return numpy_code.on_each(wrapper.observation, observation)
