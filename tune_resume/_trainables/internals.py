"""The private names of numpy, torch and Lightning that the state of a trainable needs."""

import functools
import sys
from collections.abc import Callable
from typing import Any

LIGHTNING = ("lightning.pytorch", "pytorch_lightning")
FIT_LOOP = "loops.fit_loop:_FitLoop"
EPOCH_LOOP = "loops.training_epoch_loop:_TrainingEpochLoop"

SUBMODULES = "_modules"
TABLES = (SUBMODULES, "_parameters", "_buffers")  # in which a module keeps what users see as attributes
HOOKS = "_hooks"  # is in the name of each of its tables of hooks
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


def running_means(fit_loop: Any) -> dict[str, object]:
    """Return the training metrics that Lightning is averaging over the epoch."""
    return fit_loop.epoch_loop._results  # type: ignore[no-any-return]


def version_of(tensor: Any) -> int | None:
    """Return a number that grows with each change of a tensor in place."""
    return None if tensor is None else int(tensor._version)
