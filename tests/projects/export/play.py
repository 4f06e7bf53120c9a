"""Shows each exported file the episodes that its agent has played, where there is neither Ray nor torch."""

import json
import sys

sys.modules.update(ray=None, torch=None, tune_resume=None, gymnasium=None)
import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402

from driver import RESULTS, answer  # noqa: E402

TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}


def play(file, episodes):
    session = onnxruntime.InferenceSession(file)
    first = json.loads(session.get_modelmeta().custom_metadata_map["first_state"])
    given = {name: [value] * len(episodes) for name, value in first.items()}
    names = [output.name for output in session.get_outputs()]
    for steps in zip(*episodes, strict=True):
        given |= {name: [step["inputs"][name] for step in steps] for name in steps[0]["inputs"]}
        inputs = {each.name: np.array(given[each.name], TYPES[each.type]) for each in session.get_inputs()}
        outputs = dict(zip(names, session.run(names, inputs), strict=True))
        given = {name: outputs[name.replace("state_in", "state_out")] for name in first}
        for name in steps[0]["actions"]:
            yield outputs[name].ravel(), np.ravel([step["actions"][name] for step in steps])


found = {}
for file in RESULTS.glob("*.onnx"):
    pairs = zip(*play(file, json.loads(file.with_suffix(".json").read_text())), strict=True)
    found[file.stem] = [np.concatenate(actions).tolist() for actions in pairs]
answer(found)
