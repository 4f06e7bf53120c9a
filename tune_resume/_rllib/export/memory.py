"""What an agent remembers from step to step, as inputs and outputs of its graph."""

from collections.abc import Mapping
from typing import Any

import numpy
import torch

from tune_resume._rllib.hints import Tensor

REWARD = "reward"
STATE_IN = "state_in."
STATE_OUT = "state_out."


class Memory:
    """The past in one run of the graph. A first run, with only observations, finds out what else is needed.

    All of it is in floats of 32 bits, so that a program can treat every state alike.

    Attributes:
        first: For each input that was asked for and not given, one item's value at the start of an episode.
        outputs: The state for the next step.
    """

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        self._inputs = inputs
        self.size = next(iter(inputs.values())).shape[0]
        self.first: dict[str, Any] = {}
        self.outputs: dict[str, Tensor] = {}
        self._recalled: dict[str, dict[str, list[Tensor]]] = {}  # by source, and then by name

    def reward(self) -> Tensor:
        """Return the reward that came with the observation."""
        return self._input(REWARD, 0.0)

    def recall(self, name: str, first: object, count: int = 1, source: str = "") -> list[Tensor]:
        """Return the last `count` values that `keep` got for `source`, or else for `name`, oldest first."""
        past = self._input(STATE_IN + name, first, count)
        values = list(past.unbind(1)) if count > 1 else [past]
        self._recalled.setdefault(source or name, {})[name] = values
        return values

    def keep(self, source: str, value: Tensor) -> None:
        """Add this step's value to all that was recalled of a source."""
        for name, (oldest, *others) in self._recalled.get(source, {}).items():
            newest = value.reshape(oldest.shape).float()
            self.outputs[STATE_OUT + name] = torch.stack([*others, newest], dim=1) if others else newest

    def latest(self, name: str, value: Tensor, count: int, first: object = None) -> list[Tensor]:
        """Return the last values up to this one. The start is padded with `first`, or with itself."""
        if count == 1:
            return [value]
        padding = numpy.zeros(value.shape[1:], numpy.float32) if first is None else first
        past = self.recall(name, padding, count - 1)
        if first is None:
            [has_begun] = self.recall("has_begun", 0.0)
            self.keep("has_begun", torch.ones_like(has_begun))
            mask = has_begun.reshape(-1, *[1] * (value.dim() - 1)) > 0
            past[:] = [torch.where(mask, item, value.float()) for item in past]
        self.keep(name, value)
        return [item.to(value.dtype) for item in (*past, value)]

    def _input(self, name: str, first: object, count: int = 1) -> Tensor:
        if name in self._inputs:
            return self._inputs[name]
        one = torch.as_tensor(first).float().detach().numpy()
        self.first[name] = numpy.stack([one] * count) if count > 1 else one
        return torch.from_numpy(numpy.stack([self.first[name]] * self.size))
