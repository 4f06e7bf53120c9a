"""Run an exported file beside its agent."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy
import onnxruntime

from tune_resume._common import generators
from tune_resume._rllib.export.graph import ACTION, OBSERVATION
from tune_resume._rllib.export.memory import REWARD, STATE_IN, STATE_OUT
from tune_resume._rllib.export.tensors import named
from tune_resume._rllib.loading.acting import Agent
from tune_resume._rllib.loading.observations import draw
from tune_resume._rllib.loading.samples import agree

EPISODES = 8
STEPS = 64


class Step(NamedTuple):
    """What an agent got and did at one step, by the names that the file has for them."""

    inputs: dict[str, Any]
    actions: dict[str, Any]


def play(agent: Agent) -> list[list[Step]]:
    """Return episodes of made-up observations and rewards, with the agent's actions."""
    random = numpy.random.default_rng(0)
    episodes = []
    with generators.kept(seed=0):
        for number in range(EPISODES):
            typical = agent.typical_observation() if number else None
            agent.reset()
            steps = []
            for step in range(STEPS):
                observation = draw(agent.observation_space, random, typical)
                reward = numpy.float32(random.normal() if step else 0)
                action = agent.act(copy.deepcopy(observation), float(reward))
                steps.append(Step(named(observation, OBSERVATION) | {REWARD: reward}, named(action, ACTION)))
            episodes.append(steps)
    return episodes


def first_difference(file: bytes, first: Mapping[str, Any], episodes: list[list[Step]]) -> str | None:
    """Say where a file acts otherwise than in the episodes, if it does, all together or with one alone."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    return _difference(session, first, episodes) or _difference(session, first, episodes[-1:])


def _difference(session: Any, first: Mapping[str, Any], episodes: list[list[Step]]) -> str | None:
    names = [output.name for output in session.get_outputs()]
    inputs = {name: numpy.stack([value] * len(episodes)) for name, value in first.items()}
    for number, steps in enumerate(zip(*episodes, strict=True), start=1):
        for name in inputs.keys() & steps[0].inputs.keys():
            inputs[name] = numpy.array([step.inputs[name] for step in steps], inputs[name].dtype)
        outputs = dict(zip(names, session.run(names, inputs), strict=True))

        for index, step in enumerate(steps):
            for name, action in step.actions.items():
                got = outputs[name][index]
                if not agree(got, numpy.reshape(action, got.shape)):
                    return f"at step {number} its {name} is {got}, and the agent's is {action}"
        for name in names:
            if name.startswith(STATE_OUT):
                inputs[STATE_IN + name.removeprefix(STATE_OUT)] = outputs[name]
    return None
