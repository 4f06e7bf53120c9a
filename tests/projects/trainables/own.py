"""Functions that save checkpoints of their own, and forget much."""

import os
import pickle
import random
import tempfile

import numpy
import torch
from ledger import PASSES, SAVED_AFTER, api, note
from parts import new_loaders, new_net, run_epoch, validate


def load():
    checkpoint = api.get_checkpoint()
    if not checkpoint:
        return None
    with checkpoint.as_directory() as folder:
        return torch.load(os.path.join(folder, "state.pt"), weights_only=False)


def report(metrics, number, state):
    with tempfile.TemporaryDirectory() as folder:
        torch.save(state, os.path.join(folder, "state.pt"))
        is_due = number <= SAVED_AFTER or number == PASSES
        api.report(metrics, checkpoint=api.Checkpoint.from_directory(folder) if is_due else None)


def tutorial(config):
    """Splits its data after it has loaded its checkpoint."""
    net = new_net()
    optimizer = torch.optim.SGD(net.parameters(), 0.05, momentum=0.9)
    start = 0
    if checkpoint := api.get_checkpoint():
        with checkpoint.as_directory() as folder:
            start, weights, moments = torch.load(os.path.join(folder, "state.pt"))
        net.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    training, validation = new_loaders()
    for epoch in range(start, PASSES):
        run_epoch(net, optimizer, training)
        loss = validate(net, validation)
        note(config, epoch + 1, loss, *net.state_dict().values())
        report({"loss": loss}, epoch + 1, (epoch + 1, net.state_dict(), optimizer.state_dict()))


def forgetful(config):
    """Saves only its weights and its epoch."""
    training, validation = new_loaders(num_workers=1)
    net = new_net()
    average = torch.optim.swa_utils.AveragedModel(net)
    optimizer = torch.optim.AdamW(net.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, PASSES)
    best, bad_epochs, losses, done = float("inf"), 0, [], 0
    if state := load():
        done = state["epoch"]
        net.load_state_dict(state["net"])
    for epoch in range(done + 1, PASSES + 1):
        losses.append(run_epoch(net, optimizer, training))
        schedule.step()
        average.update_parameters(net)
        loss = validate(net, validation)
        bad_epochs = 0 if loss < best / 2 else bad_epochs + 1
        best = min(best, loss)
        note(config, epoch, best, bad_epochs, losses, *average.parameters())
        report({"loss": loss}, epoch, {"epoch": epoch, "net": net.state_dict()})


def steps_after_report(config):
    """Changes its state after it has saved."""
    training, validation = new_loaders()
    net = new_net()
    optimizer = torch.optim.Adam(net.parameters(), 0.02)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.7)
    epoch, noise = 0, 0.1
    if state := load():
        epoch = state[0]
        for part, saved in zip((net, optimizer, schedule), state[1:], strict=True):
            part.load_state_dict(saved)
    while epoch < PASSES:
        epoch += 1
        run_epoch(net, optimizer, training)
        loss = validate(net, validation)
        note(config, epoch, noise, *net.parameters())
        report(
            {"loss": loss}, epoch, (epoch, net.state_dict(), optimizer.state_dict(), schedule.state_dict())
        )
        schedule.step()
        noise *= random.random()


def frozen_features(config):
    """Has a random layer that it never saves, and a generator with no seed."""
    rng = numpy.random.default_rng(config.get("seed"))
    x = rng.normal(size=(4000, 20))
    projection = numpy.random.normal(size=(20, 30))
    weights, start = load() or (numpy.zeros(30), 0)
    for step in range(start, PASSES):
        batch = x[rng.choice(len(x), 32)]
        features = numpy.tanh(batch @ projection)
        weights -= 0.01 * features.T @ (features @ weights - batch[:, 0])
        note(config, step + 1, weights)
        report({"loss": float(weights.sum())}, step + 1, (weights, step + 1))


class Learner:
    """Has the loop in a method."""

    def __init__(self, config):
        self.config = config
        self.training, self.validation = new_loaders()
        self.net = new_net()
        self.optimizer = torch.optim.RMSprop(self.net.parameters(), 0.01)
        self.scaler = torch.amp.GradScaler("cpu", growth_interval=3)
        self.epoch = 0

    def restore(self):
        if state := load():
            self.epoch, self.net = state["epoch"], pickle.loads(state["net"])
            self.optimizer = torch.optim.RMSprop(self.net.parameters(), 0.01)

    def fit(self):
        for _ in range(self.epoch, PASSES):
            for x, y in self.training:
                self.optimizer.zero_grad()
                self.scaler.scale((self.net(x) - y).square().mean()).backward()
                self.scaler.step(self.optimizer)
                self.scaler.update()
            self.epoch += 1
            self.finish_epoch()

    def finish_epoch(self):
        note(self.config, self.epoch, self.scaler.get_scale(), *self.net.parameters())
        report({"loss": 0.0}, self.epoch, {"epoch": self.epoch, "net": pickle.dumps(self.net)})


def trainer_object(config):
    learner = Learner(config)
    learner.restore()
    learner.fit()
