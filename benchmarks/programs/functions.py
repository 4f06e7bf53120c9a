"""Times a training function from the inside: functions.py WHAT SIZE ours|plain"""

import sys
import tempfile
import time
from pathlib import Path

import torch
from ray import tune

from tune_resume import RegistryCallback, resumable

from driver import RESULTS, answer, start

what, size, side = sys.argv[1], float(sys.argv[2]), sys.argv[3]
is_ours = side == "ours"


def passes(config):
    began = time.perf_counter()
    for _ in resumable(range(int(size))) if is_ours else range(int(size)):
        pass
    tune.report({"figures": [(time.perf_counter() - began) / size]})


def saves(config):
    """Plain Ray's side reports what `torch.save` has written. The weights are a third of `size` bytes."""
    width = int((size / 12 / 8) ** 0.5)
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(8)))
    optimizer = torch.optim.Adam(model.parameters())
    gaps, writes, ended = [], [], 0.0
    for _ in resumable(range(9), every=1) if is_ours else range(9):
        gaps.append(time.perf_counter() - ended)
        optimizer.zero_grad()
        model(torch.randn(2, width)).square().mean().backward()
        optimizer.step()
        ended = time.perf_counter()
        if is_ours:
            tune.report({})
            continue
        with tempfile.TemporaryDirectory() as folder:
            torch.save((model.state_dict(), optimizer.state_dict()), Path(folder, "state.pt"))
            writes.append(time.perf_counter() - ended)
            tune.report({}, checkpoint=tune.Checkpoint.from_directory(folder))
    tune.report({"figures": [sorted(times)[len(times) // 2] for times in (gaps[1:], writes) if times]})


def epochs(config):
    """Has checkpoints of its own, and `size` batches in an epoch."""
    torch.set_num_threads(1)
    data = torch.utils.data.TensorDataset(torch.randn(64 * int(size), 256), torch.randn(64 * int(size), 1))
    loader = torch.utils.data.DataLoader(data, 64, shuffle=True)
    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU(), torch.nn.Linear(512, 1))
    optimizer = torch.optim.Adam(model.parameters())
    tune.get_checkpoint()
    began, training_s, count = time.perf_counter(), 0.0, 0
    while time.perf_counter() - began < 12:
        count += 1
        training_s -= time.perf_counter()
        for x, y in loader:
            optimizer.zero_grad()
            (model(x) - y).square().mean().backward()
            optimizer.step()
        training_s += time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            torch.save((model.state_dict(), optimizer.state_dict()), Path(folder, "state.pt"))
            tune.report({}, checkpoint=tune.Checkpoint.from_directory(folder))
    seconds = time.perf_counter() - began
    tune.report({"figures": [count / seconds, (seconds - training_s) / count]})


start()
keep = tune.CheckpointConfig(num_to_keep=1 if size > 1e8 else None)
callbacks = [RegistryCallback()] if is_ours else []
run = tune.RunConfig("exp", str(RESULTS), callbacks=callbacks, checkpoint_config=keep, verbose=0)
[result] = tune.Tuner(globals()[what], run_config=run).fit()
size_of_all = sum(file.stat().st_size for file in Path(result.path).glob("*/*"))
answer([*result.metrics["figures"], size_of_all / max(1, len(list(Path(result.path).glob("checkpoint_*"))))])
