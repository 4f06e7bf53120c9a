"""Class trainables."""

import torch
from ledger import note
from parts import new_loaders, new_net, run_epoch, seed, validate
from ray import tune


class Bare(tune.Trainable):
    """Has no checkpoint code."""

    def setup(self, config):
        seed(config)
        self.training, self.validation = new_loaders()
        self.net = new_net()
        self.optimizer = torch.optim.Adam(self.net.parameters(), 0.02)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimizer, 3)
        self.losses = []

    def step(self):
        run_epoch(self.net, self.optimizer, self.training)
        self.schedule.step()
        self.losses.append(validate(self.net, self.validation))
        note(self.config, self.iteration + 1, self.losses, *self.net.state_dict().values())
        return {"loss": self.losses[-1]}


class Saving(Bare):
    """Saves only its weights."""

    def save_checkpoint(self, folder):
        torch.save(self.net.state_dict(), f"{folder}/weights.pt")

    def load_checkpoint(self, folder):
        self.net.load_state_dict(torch.load(f"{folder}/weights.pt"))
