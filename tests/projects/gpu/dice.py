"""Class trainables that draw from CUDA's generator, and save nothing of it."""

import json
import threading

import torch
from ray import tune

from tune_resume import RegistryCallback

from driver import LAB, RESULTS, start


class Dice(tune.Trainable):
    """It starts CUDA as it is set up, in its first step after a seed, or never."""

    def setup(self, config):
        self.device = "cuda" if torch.cuda.is_available() and config["starts"] != "never" else "cpu"
        if config["starts"] == "early":
            torch.zeros(1, device=self.device)
        elif config["starts"] == "late":
            torch.manual_seed(0)

    def step(self):
        throws = torch.nn.functional.dropout(torch.randn(8, device=self.device)).tolist()
        note = {"iteration": self.iteration + 1, "throws": throws, "cuda": torch.cuda.is_initialized()}
        with open(LAB / f"{self.config['starts']}.notes", "a") as notes:
            print(json.dumps(note), file=notes)
        if (LAB / f"hold-{self.iteration + 1}").exists():
            threading.Event().wait()
        return {"sum": sum(throws)}

    def save_checkpoint(self, folder):
        return {}

    def load_checkpoint(self, state):
        pass


start(num_cpus=8)
run = tune.RunConfig(
    name="exp",
    storage_path=str(RESULTS),
    stop={"training_iteration": 8},
    checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=3),
    callbacks=[RegistryCallback()],
    verbose=0,
)
trainable = tune.with_resources(Dice, {"cpu": 1, "gpu": 0.25 * torch.cuda.is_available()})
space = {"starts": tune.grid_search(["early", "late", "never"])}
tune.Tuner(trainable, param_space=space, run_config=run).fit()
