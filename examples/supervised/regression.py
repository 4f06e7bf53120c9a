"""A small network that two Ray Train workers fit together, and the function that Tune runs as a trial."""

import tempfile
from pathlib import Path

import torch
from ray import train
from ray.train.torch import TorchTrainer, prepare_model
from ray.tune.integration.ray_train import TuneReportCallback


def fit_on_worker(config):
    rank = train.get_context().get_world_rank()
    torch.manual_seed(rank)
    model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
    optimizer, done = torch.optim.Adam(model.parameters(), config["lr"]), 0
    if checkpoint := train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            state = torch.load(Path(folder, "state.pt"))
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        done = state["epoch"]

    parallel = prepare_model(model)
    for epoch in range(done + 1, 10):
        for x in torch.randn(8, 32, 4):
            loss = (parallel(x) - x.sum(1, keepdim=True).sin()).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = None
            if rank == 0 and epoch % 3 == 0:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
                torch.save(state, Path(folder, "state.pt"))
                checkpoint = train.Checkpoint.from_directory(folder)
            train.report({"loss": loss.item()}, checkpoint=checkpoint)


def fit(config):
    TorchTrainer(
        fit_on_worker,
        train_loop_config=config,
        scaling_config=train.ScalingConfig(num_workers=2, resources_per_worker={"CPU": 0.5}),
        run_config=train.RunConfig(callbacks=[TuneReportCallback()]),
    ).fit()
