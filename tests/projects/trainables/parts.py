"""Data, a model and an epoch, as a project has them in a module of its own."""

import random

import numpy
import torch
from torch.utils.data import DataLoader, Dataset, random_split

seen = {"batches": 0}


class Noisy(Dataset):
    """Augments each sample with the global generators."""

    def __init__(self, size=48):
        self.x = torch.randn(size, 4)
        self.y = self.x[:, :1] * self.x[:, 1:2]

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return self.x[index] * random.uniform(0.9, 1.1) + 0.01 * torch.randn(4), self.y[index]


def seed(config):
    if config.get("seed") is not None:
        random.seed(config["seed"])
        numpy.random.seed(config["seed"])
        torch.manual_seed(config["seed"])


def new_net():
    layers = torch.nn.Linear(4, 64), torch.nn.BatchNorm1d(64), torch.nn.Dropout(0.2), torch.nn.Linear(64, 32)
    return torch.nn.Sequential(*layers, torch.nn.ReLU(), torch.nn.Linear(32, 1))


def new_loaders(**options):
    training, validation = random_split(Noisy(), [32, 16])
    return DataLoader(training, 8, shuffle=True, **options), DataLoader(validation, 16)


def learn(net, optimizer, batch):
    seen["batches"] += 1
    optimizer.zero_grad()
    loss = (net(batch[0]) - batch[1]).square().mean() * min(1.0, seen["batches"] / 40)
    loss.backward()
    optimizer.step()
    return loss.item()


def run_epoch(net, optimizer, loader):
    net.train()
    return sum(learn(net, optimizer, batch) for batch in loader)


def validate(net, loader):
    net.eval()
    with torch.no_grad():
        return sum((net(x) - y).square().mean().item() for x, y in loader)
