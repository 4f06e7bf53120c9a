"""Trains agents that cannot be exported, or whose code changes things as it runs."""

import json
import pickle

import kinds
import numpy as np
import onnx
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module import RLModuleSpec

from tune_resume import export_agent, load_agent, load_algorithm, load_policy, resume_or_build

from driver import LAB, RESULTS, answer, refusal, start

calls = []


class Smoothing(ConnectorV2):
    def __call__(self, *, batch, **others):
        calls.append("connector")
        return batch


class InNumpy(torch.nn.Module):
    def forward(self, values):
        return values + torch.from_numpy(np.sort(values.detach().numpy()))


class Branching(torch.nn.Module):
    def forward(self, values):
        return values if values.sum() > 0 else -values


class Unknown(torch.nn.Module):
    def forward(self, values):
        return torch.special.i0e(values.clamp(-1, 1))


class Counting(torch.nn.Module):
    steps = 0

    def forward(self, values):
        self.steps += 1
        return values.roll(self.steps, dims=1)


class Extended(kinds.MaskingModule):
    def setup(self):
        super().setup()
        calls.append("constructor")
        self.net.layers.append(self.model_config["layer"]())


def config_of(name):
    config = kinds.config_of("new-masked")
    layer = globals().get(name, torch.nn.Identity) if name != "Smoothing" else torch.nn.Identity
    config.rl_module(rl_module_spec=RLModuleSpec(module_class=Extended), model_config={"layer": layer})
    return config.env_runners(env_to_module_connector=lambda *_: [Smoothing()] * (name == "Smoothing"))


start()
kinds.register()
found = {}
file = LAB / "agent.onnx"
file.write_text("earlier")
for name in ("InNumpy", "Branching", "Unknown", "Counting", "Smoothing", "sound", "good"):
    with resume_or_build(config_of(name), RESULTS / name) as algorithm:
        algorithm.train()
        calls.clear()
    found[f"calls by the save of {name}"] = list(calls)
    algorithm.stop()
    if name not in ("sound", "good"):
        found[name] = refusal(export_agent, RESULTS / name, file)
found["left"] = {path.name: path.read_text() for path in LAB.glob("*.onnx")}

path = RESULTS / "sound"
export_agent(path, file)
found["metadata"] = {entry.key: json.loads(entry.value) for entry in onnx.load(file).metadata_props}
found["has_paths"] = any(text.encode() in file.read_bytes() for text in (str(LAB), "site-packages"))

# From here on the checkpoint says that another Ray wrote it.
[stored] = path.glob("*/checkpoint_*/tune_resume_samples.pkl")
path = stored.parent  # since the experiment knows the sizes of its files
samples = pickle.loads(stored.read_bytes()) | {"ray": "2.0.0"}
stored.write_bytes(pickle.dumps(samples))
loaders = load_policy, load_agent, lambda path, **options: load_algorithm(path, **options).stop()
for load in loaders:
    load(path)

step = samples["episodes"]["default_policy"]["steps"][0]
step["action"] = (step["action"] + 1) % 4
stored.write_bytes(pickle.dumps(samples))
load_policy(path)
found["other action"] = refusal(load_agent, path)

step["outputs"] = step["outputs"] + 0.01
stored.write_bytes(pickle.dumps(samples))
found["other outputs"] = [refusal(load, path, allow_other_ray=True) for load in loaders]

stored.write_bytes(pickle.dumps(samples | {"episodes": {}}))
found["no samples"] = [refusal(load, path) for load in loaders]
for load in loaders:
    load(path, allow_other_ray=True)

[weights] = stored.parent.glob("learner_group/learner/rl_module/*/*state.pkl")
weights.write_bytes(
    pickle.dumps({f"old.{name}": array for name, array in pickle.loads(weights.read_bytes()).items()})
)
found["other names"] = refusal(load_policy, path, allow_other_ray=True)
answer(found)
