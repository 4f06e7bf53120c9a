"""A whole agent as one torch module, from observations and the past to actions and the new past."""

import contextlib
import traceback
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy
import torch

from tune_resume._rllib.export import internals
from tune_resume._rllib.export.memory import Memory
from tune_resume._rllib.export.tensors import mapped, named, narrowed
from tune_resume._rllib.export.wrappers import through_wrapper
from tune_resume._rllib.hints import Tensor
from tune_resume._rllib.loading.acting import Agent, PlainAgent
from tune_resume._rllib.loading.wrappers import WrappedAgent

OBSERVATION = "observation"
ACTION = "action"


class NotExportable(Exception):
    """A part of the agent cannot go into the file. The text names the part and the cause."""


class Graph(torch.nn.Module):  # type: ignore[misc]
    """Acts as an agent does, for a batch of episodes.

    Attributes:
        first: One item of each input, in the order of the arguments, as it is at the start of an episode.
        outputs: The names of the results.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self._observation_space = agent.observation_space
        self.wrappers = agent.wrappers[::-1] if isinstance(agent, WrappedAgent) else []
        self.agent = agent.inner if isinstance(agent, WrappedAgent) else cast(PlainAgent, agent)
        self.network = internals.network_of(self.agent.policy)
        self.eval()

        parts = named(agent.observation_space, OBSERVATION)
        self.first = {name: numpy.zeros(space.shape, space.dtype) for name, space in parts.items()}
        outputs, memory = self._act(dict(zip(self.first, self.example(1), strict=True)))
        self.first |= memory.first
        self.outputs = list(outputs)

    def example(self, size: int) -> tuple[Tensor, ...]:
        """Return arguments for a batch of this size."""
        return tuple(torch.from_numpy(numpy.stack([value] * size)) for value in self.first.values())

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, _ = self._act(dict(zip(self.first, inputs, strict=True)))
        return tuple(output.clone() for output in outputs.values())  # each needs a name of its own

    def _act(self, inputs: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Memory]:
        agent = self.agent
        before, after = agent.connectors
        memory = Memory(inputs)
        value = mapped(lambda name, _: inputs[name], self._observation_space, OBSERVATION)
        for number, wrapper in enumerate(self.wrappers):
            with _naming("wrapper", wrapper):
                value = through_wrapper(wrapper, value, memory, f"wrapper_{number}")
        for number, connector in enumerate(before):
            with _naming("connector", connector):
                value = internals.through_connector(connector, value, agent, memory, f"connector_{number}")

        with _naming("policy", self.network):
            value = internals.choose(agent, mapped(lambda _, part: narrowed(part), value), memory)
        for connector in after:
            with _naming("connector", connector):
                value = internals.through_connector(connector, value, agent, memory, "")

        chosen = named(value, ACTION)
        actions = {
            name: _as_in(space, chosen[name]) for name, space in named(agent.action_space, ACTION).items()
        }
        return actions | memory.outputs, memory


def _as_in(space: Any, batch: Tensor) -> Tensor:
    dtype = getattr(torch, space.dtype.name)
    return batch.reshape(batch.shape[0], *space.shape).to(dtype)


@contextlib.contextmanager
def _naming(kind: str, part: object) -> Iterator[None]:
    """Have a failure name the part of the agent that it is in, and the innermost layer."""
    try:
        yield
    except Exception as error:
        owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
        layers = [owner for owner in owners if isinstance(owner, torch.nn.Module)]
        layers = [layer for layer in layers if layer is not part and not isinstance(layer, Graph)]
        place = f"the {kind} {type(part).__name__}"
        if layers:
            place = f"the layer {type(layers[-1]).__name__} of {place}"
        raise NotExportable(f"{place} cannot be exported: {first_line(error)}") from error


def first_line(error: BaseException) -> str:
    """Return the start of an error's text. Torch's go on for pages."""
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
