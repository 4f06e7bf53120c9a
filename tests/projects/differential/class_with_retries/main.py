"""A class trainable that saves dicts, fails once and is retried, and reports tensors."""

import probe
import torch
from ray import tune


class Walker(tune.Trainable):
    position = 0

    def step(self):
        probe.observe("trial")
        if self.iteration == 2 and not (probe.LAB / "seen-failure.json").exists():
            probe.observe("failure")
            raise RuntimeError("a stumble")
        self.position += 2
        return {"position": torch.tensor(self.position), "by_class": {0: 0.5, 1: float("nan")}}

    def save_checkpoint(self, folder):
        return {"position": self.position}

    def load_checkpoint(self, state):
        self.position = state["position"]


run = probe.run_config(
    stop={"training_iteration": 4},
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1, num_to_keep=2),
    failure_config=tune.FailureConfig(max_failures=1),
)
probe.finish(tune.Tuner(Walker, run_config=run).fit())
