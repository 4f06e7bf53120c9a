"""A DataLoader whose worker is spawned."""

import probe
import torch
from data.squares import Squares
from ray import tune


def train(config):
    loader = torch.utils.data.DataLoader(
        Squares(), batch_size=4, num_workers=1, multiprocessing_context="spawn"
    )
    total = sum(batch.sum().item() for batch in loader)
    probe.observe("trial", torch_threads=torch.get_num_threads())
    tune.report({"total": total})


if __name__ == "__main__":
    probe.finish(tune.Tuner(train, run_config=probe.run_config()).fit())
