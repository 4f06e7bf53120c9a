"""Times single actions of some agents and of their files. The arguments are the rounds and the agents."""

import json
import sys
import time

import numpy as np
import onnxruntime

from tune_resume import export_agent, load_agent

from driver import RESULTS, answer

STEPS = 200


def by_agent(agent, observation):
    agent.reset()
    for _ in range(STEPS):
        agent.act(observation)


def by_file(session, observation):
    first = json.loads(session.get_modelmeta().custom_metadata_map["first_state"])
    state = {name: np.float32([value]) for name, value in first.items()}
    outputs = ["action", *(name.replace("state_in", "state_out") for name in state)]
    for _ in range(STEPS):
        _, *values = session.run(outputs, {"observation": observation[None], **state})
        state = dict(zip(state, values, strict=True))


def microseconds(play, actor, observation):
    began = time.perf_counter()
    play(actor, observation)
    return (time.perf_counter() - began) / STEPS * 1e6


measured = {}
for name in sys.argv[2:]:
    file = RESULTS / f"{name}.onnx"
    export_agent(RESULTS / name, file)
    agent = load_agent(RESULTS / name)
    observation = agent.observation_space.sample()
    sides = (by_agent, agent), (by_file, onnxruntime.InferenceSession(file))
    rounds = [[microseconds(*side, observation) for side in sides] for _ in range(1 + int(sys.argv[1]))]
    measured[name] = list(zip(*rounds[1:], strict=True))
answer(measured)
