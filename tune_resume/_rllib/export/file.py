"""Make the file of an agent, with what a program needs to know in its metadata."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy
import onnx
from gymnasium import spaces

from tune_resume._common.containment import ignored
from tune_resume._rllib.export import conversion, proof
from tune_resume._rllib.export.graph import ACTION, OBSERVATION, Graph, NotExportable, first_line
from tune_resume._rllib.export.memory import STATE_IN
from tune_resume._rllib.export.tensors import named
from tune_resume._rllib.loading.acting import Agent
from tune_resume._rllib.loading.samples import TOLERANCE

_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def file_of(agent: Agent, origin: Mapping[str, object]) -> bytes:
    """Return an ONNX file that has acted as the agent does, or raise `NotExportable`."""
    metadata = {
        "observation_space": _described(agent.observation_space, OBSERVATION),
        "action_space": _described(agent.action_space, ACTION),
        "origin": origin,
        "tolerance": TOLERANCE,
    }
    with _refusing("the agent fails on an observation from its space"):
        episodes = proof.play(agent)  # first, since tracing leaves its stand-ins in the user's objects

    with conversion.tracing(), _refusing("it cannot be converted"):
        graph = Graph(agent)
        states = {name: value for name, value in graph.first.items() if name.startswith(STATE_IN)}
        metadata["first_state"] = {name: value.tolist() for name, value in states.items()}
        metadata["wrappers"] = [type(wrapper).__name__ for wrapper in graph.wrappers]
        with ignored():  # it fails, for one, on code that asks for the length of its batch
            return _proved(conversion.for_any_batch(graph), graph, metadata, episodes)
        return _proved(conversion.item_by_item(graph), graph, metadata, episodes)


@contextlib.contextmanager
def _refusing(text: str) -> Iterator[None]:
    try:
        yield
    except NotExportable:
        raise
    except Exception as error:
        raise NotExportable(f"{text}: {first_line(error)}") from error


def _proved(
    model: onnx.ModelProto, graph: Graph, metadata: Mapping[str, object], episodes: list[list[proof.Step]]
) -> bytes:
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    file: bytes = model.SerializeToString()
    if difference := proof.first_difference(file, graph.first, episodes):
        parts = (*graph.wrappers, *graph.agent.connectors[0], *graph.network.modules())
        classes = dict.fromkeys(map(type, parts))
        suspects = [cls.__name__ for cls in classes if not cls.__module__.startswith(("ray.", "torch."))]
        raise NotExportable(
            f"the file would act otherwise: {difference}. Look for random draws, or for values that are kept "
            f"between steps, in {', '.join(suspects) or type(graph.network).__name__}"
        )
    return file


def _described(space: Any, name: str) -> dict[str, dict[str, object]]:
    """Describe each single part of a space, by its name in the file."""
    described = {}
    for path, part in named(space, name).items():
        if not isinstance(part, _SPACES):
            raise NotExportable(f"its {path} is a {type(part).__name__} space, which has no fixed shape")
        facts = {"type": type(part).__name__, "shape": list(map(int, part.shape)), "dtype": part.dtype.name}
        for key in ("low", "high", "n", "nvec", "start"):
            if hasattr(part, key):
                facts[key] = _for_json(numpy.asarray(getattr(part, key)))
        described[path] = facts
    return described


def _for_json(values: Any) -> object:
    """Return one number if all are the same, and None for an infinite one, which JSON lacks."""
    if values.size and numpy.all(values == values.flat[0]):
        values = numpy.asarray(values.flat[0])
    return numpy.where(numpy.isfinite(values), values.astype(object), None).tolist()
