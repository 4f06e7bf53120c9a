"""One training, around `resumable` and with checkpoints of its own. Each row shows much of its state."""

import os
import tempfile
import time
from pathlib import Path

import torch
from ray import train, tune

from tune_resume import RegistryCallback, resumable

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train


def this_lab():
    return Path(os.environ["lab".upper()])


def set_up(config):
    if "seed" in config:
        torch.manual_seed(config["seed"])
    x = torch.randn(config.get("samples", 16), 4)
    net = torch.nn.Linear(4, 1)
    return x, net, torch.optim.Adam(net.parameters(), config.get("lr", 0.1))


def take_pass(config, epoch, x, net, optimizer):
    with open(this_lab() / "passes", "a") as file:
        print(epoch, file=file)
    while (this_lab() / f"hold-{epoch}").exists():
        time.sleep(0.01)
    if (failure := this_lab() / f"fail-{epoch}").exists():
        failure.unlink()
        raise ValueError("boom")
    noise = torch.randn(16, 4)
    optimizer.zero_grad()
    loss = (net(x[:16] + noise) - 1).square().mean()
    loss.backward()
    optimizer.step()
    return {
        "epoch": epoch,
        "loss": loss.item(),
        "score": config.get("score", 0),
        "data": x.sum().item(),
        "noise": noise.sum().item(),
        "weight": net.weight.sum().item(),
        "rate": optimizer.param_groups[0]["lr"],
        "steps": int(optimizer.state[net.weight]["step"]),
    }


def looping(config):
    x, net, optimizer = set_up(config)
    total = 0
    for epoch in resumable(range(1, config.get("epochs", 6) + 1), every=config.get("every")):
        api.report({**take_pass(config, epoch, x, net, optimizer), "total": total})
        total += epoch


def saving(config):
    x, net, optimizer = set_up(config)
    total = done = 0
    if checkpoint := api.get_checkpoint():
        with checkpoint.as_directory() as folder:
            done, weights = torch.load(f"{folder}/state.pt")
        net.load_state_dict(weights)
    for epoch in range(done + 1, config.get("epochs", 6) + 1):
        row = {**take_pass(config, epoch, x, net, optimizer), "total": total}
        with tempfile.TemporaryDirectory() as folder:
            torch.save((epoch, net.state_dict()), f"{folder}/state.pt")
            api.report(row, checkpoint=api.Checkpoint.from_directory(folder))
        total += epoch


class Stepping(tune.Trainable):
    def setup(self, config):
        self.x, self.net, self.optimizer = set_up(config)
        self.total = 0

    def step(self):
        epoch = self.iteration + 1
        row = {**take_pass(self.config, epoch, self.x, self.net, self.optimizer), "total": self.total}
        self.total += epoch
        return row | {"done": epoch >= self.config.get("epochs", 6)}

    def reset_config(self, config):
        self.setup(config)
        return True


def fit(trainable, space, name="exp", ours=None, run=None, **tune_config):
    """`ours` has the options of the callback, or is False for plain Ray."""
    callbacks = [] if ours is False else [RegistryCallback(**ours or {})]
    run_config = api.RunConfig(
        name=name, storage_path=os.environ["RESULTS"], callbacks=callbacks, verbose=0, **run or {}
    )
    tune_config = tune.TuneConfig(**tune_config)
    return tune.Tuner(trainable, param_space=space, tune_config=tune_config, run_config=run_config).fit()
