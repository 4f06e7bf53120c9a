"""The private names of numpy, torch and Lightning that the state of a trainable needs."""

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any

LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
FIT_LOOP = "loops.fit_loop:_FitLoop"
EPOCH_LOOP = "loops.training_epoch_loop:_TrainingEpochLoop"

SUBMODULES = "_modules"
TABLES = (SUBMODULES, "_parameters", "_buffers")  # in which a module keeps what users see as attributes
HOOKS = "_hooks"  # is in the name of each of a module's tables of hooks
# All else in these wrappers of a model is machinery.
WRAPPERS = "torch.nn.parallel torch._dynamo"


def replace_numpys_entropy(bits: Callable[[Callable[[int], int], int], int]) -> None:
    """Have `SeedSequence()` call `bits` with its usual source and the number of bits."""
    from numpy.random import bit_generator

    names = vars(bit_generator)
    names["randbits"] = functools.partial(bits, names["randbits"])


def has_waiting_cuda_seed() -> bool:
    """Tell whether the user has given a seed to GPUs that have not started yet."""
    cuda = sys.modules["torch"].cuda
    return not cuda.is_initialized() and any(cuda._lazy_seed_tracker.get_calls())


def end_restart(fit_loop: Any) -> None:
    """Have Lightning end a resumed epoch like any other. It would skip a step of `ReduceLROnPlateau`."""
    fit_loop._restarting = False


def running_means(fit_loop: Any) -> dict[str, Any]:
    """Return the training metrics that Lightning is averaging over the epoch, without its strategy."""
    means = {}
    for key, metric in fit_loop.epoch_loop._results.items():
        if metric.meta.on_epoch and not metric.has_reset and metric.meta.sync.group is None:
            meta = dataclasses.replace(metric.meta, _sync=dataclasses.replace(metric.meta.sync, fn=None))
            sums = {name: value.tolist() for name, value in metric.metric_state.items()}
            means[key] = type(metric), meta, sums
    return means


def put_running_means_back(fit_loop: Any, means: dict[str, Any]) -> None:
    """Give Lightning what `running_means` returned."""
    trainer = fit_loop.trainer
    for key, (cls, meta, sums) in means.items():
        meta.sync = dataclasses.replace(meta.sync, fn=trainer.strategy.reduce)
        metric = cls(meta, bool(sums))
        metric._update_count = 1
        for name, value in sums.items():
            setattr(metric, name, getattr(metric, name).new_tensor(value))
        if not sums:  # a metric of torchmetrics, which the module holds
            metric.value = trainer.lightning_module.get_submodule(meta.metric_attribute)
        fit_loop.epoch_loop._results[key] = metric.to(trainer.lightning_module.device)


def keep_running_means(fit_loop: Any) -> None:
    """Tell Lightning that the next batch is not its epoch's first, at which it would reset them."""
    fit_loop.trainer._logger_connector._first_loop_iter = False


def version_of(tensor: Any) -> int | None:
    """Return a number that grows with each change of a tensor in place."""
    return None if tensor is None else int(tensor._version)
