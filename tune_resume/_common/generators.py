"""Saves, restores and reseeds random generators: the global ones, and those that objects hold."""

import contextlib
import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy


def of_this_process() -> dict[str, object]:
    """Return the states of Python's, numpy's and torch's generators. It neither imports nor starts torch."""
    states = {"python": random.getstate(), "numpy": numpy.random.get_state(legacy=False)}
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            states["cuda"] = [state.numpy() for state in torch.cuda.get_rng_state_all()]
    return states


def put_back(states: dict[str, Any]) -> None:
    """Give this process the states that `of_this_process` returned."""
    random.setstate(states["python"])
    numpy.random.set_state(states["numpy"])
    if "torch" in states:
        import torch

        torch.set_rng_state(torch.tensor(states["torch"], device="cpu"))
        put_back_cuda(states.get("cuda", []))


def put_back_cuda(states: list[Any]) -> None:
    """Set the state of each GPU's generator. Torch must have been imported."""
    torch = sys.modules["torch"]
    for device, state in enumerate(states[: torch.cuda.device_count()]):
        # Reading starts CUDA, where a waiting seed would come after a waiting state. And setting even
        # the same state would seed the dropout of cuDNN's recurrent layers again.
        if not numpy.array_equal(torch.cuda.get_rng_state(device).numpy(), state):
            torch.cuda.set_rng_state(torch.tensor(state, device="cpu"), device)


@contextlib.contextmanager
def kept(seed: int | None = None) -> Iterator[None]:
    """Put the global generators back as they were after a block. With a `seed`, the block starts from it."""
    states = of_this_process()
    try:
        if seed is not None:
            random.seed(seed)
            numpy.random.seed(seed)
            if torch := sys.modules.get("torch"):  # `torch.manual_seed` would also seed the GPUs
                torch.default_generator.manual_seed(seed)
        yield
    finally:
        put_back(states)


def is_generator(value: object) -> bool:
    """Tell whether a value is a random generator of Python, numpy or torch that has a state."""
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Generator):
        return True
    if isinstance(value, random.Random):
        return not isinstance(value, random.SystemRandom)
    return isinstance(value, numpy.random.Generator | numpy.random.RandomState)


def copy_state(source: Any, target: Any) -> None:
    """Make one generator go on as another of its type would."""
    if isinstance(source, numpy.random.Generator):
        target.bit_generator.state = source.bit_generator.state
    elif isinstance(source, random.Random):
        target.setstate(source.getstate())
    else:
        target.set_state(source.get_state())


def reseed(values: Iterable[Any], seeds: random.Random) -> None:
    """Give new randomness to the generators among `values`."""
    for generator in filter(is_generator, values):
        seed = seeds.getrandbits(32)
        if isinstance(generator, numpy.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(seed).state
        else:
            getattr(generator, "manual_seed", generator.seed)(seed)


def reseed_this_process(seeds: random.Random) -> None:
    """Give new randomness to the global generators."""
    random.seed(seeds.getrandbits(64))
    numpy.random.seed(seeds.getrandbits(32))
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seeds.getrandbits(63))


def reseed_all(values: Iterable[Any], seed: str) -> None:
    """Give new randomness to this process's generators, and to those among `values`."""
    seeds = random.Random(seed)
    reseed(values, seeds)
    reseed_this_process(seeds)
