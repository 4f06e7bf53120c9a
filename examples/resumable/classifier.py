"""A PyTorch function with a random split, shuffling, dropout and a schedule, and with no checkpoint code."""

import torch
from ray import tune
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset, random_split

from tune_resume import resumable


def train(config):
    points = torch.randn(10_000, 2)
    training, validation = random_split(TensorDataset(points, (points.norm(dim=1) > 1).long()), [0.8, 0.2])
    layers = torch.nn.Linear(2, 64), torch.nn.ReLU(), torch.nn.Dropout(0.1), torch.nn.Linear(64, 2)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters(), config["lr"])
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)

    for _ in resumable(range(config["epochs"]), every=1):
        model.train()
        for x, y in DataLoader(training, 16, shuffle=True):
            optimizer.zero_grad()
            cross_entropy(model(x), y).backward()
            optimizer.step()
        schedule.step()
        model.eval()
        x, y = validation[:]
        tune.report({"loss": cross_entropy(model(x), y).item(), "lr": schedule.get_last_lr()[0]})
