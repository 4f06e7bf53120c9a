"""Save and set the randomness that a trial uses without naming a generator, so each start draws the same.

That is the global generators, and the entropy from which numpy seeds a generator that is given no seed.
"""

import hashlib
import os
import random
import secrets
import sys
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from tune_resume._common import generators
from tune_resume._common.containment import contained
from tune_resume._trainables import internals

States = dict[str, Any]
"""The states of the global generators and of the entropy, by name."""

_ENTROPY = "entropy"


class _Entropy:
    """Takes the place of numpy's entropy in one thread, with a stream of bits that a seed determines."""

    def __init__(self) -> None:
        self.seed = 0
        self.count = 0
        self.owner: tuple[int, threading.Thread] | None = None
        self.start: States = {}  # for torch, which may be imported later
        self.is_installed = False

    def bits(self, usual: Callable[[int], int], count: int) -> int:
        # A forked loader would repeat the stream, and other threads draw in no fixed order.
        if self.owner != (os.getpid(), threading.current_thread()):
            return usual(count)
        self.count += 1
        digest = hashlib.shake_256(f"{self.seed}/{self.count}".encode()).digest(-(-count // 8))
        return int.from_bytes(digest, "little") % (1 << count)


_entropy = _Entropy()  # global, as the generators and the patch of numpy are


def fresh_start() -> States:
    """Return the generators as they are, so that a seed which the user has set means what it did."""
    return generators.of_this_process() | {_ENTROPY: (secrets.randbits(128), 0)}


def start_from(start: States, thread: threading.Thread) -> None:
    """Have a set-up that runs in `thread` draw from these states. This does not import torch."""
    _entropy.owner = os.getpid(), thread
    _entropy.start = start
    put_back({name: state for name, state in start.items() if name not in ("torch", "cuda")})
    if not _entropy.is_installed:
        internals.replace_numpys_entropy(_entropy.bits)
        wrapt.register_post_import_hook(_start_torch, "torch")  # runs at once if torch is imported
        _entropy.is_installed = True
    elif "torch" in sys.modules:
        _start_torch(sys.modules["torch"])


def now() -> States:
    return generators.of_this_process() | {_ENTROPY: (_entropy.seed, _entropy.count)}


def put_back(states: States) -> None:
    generators.put_back(states)
    _entropy.seed, _entropy.count = states[_ENTROPY]


def reseed(seeds: random.Random) -> None:
    generators.reseed_this_process(seeds)
    _entropy.seed = seeds.getrandbits(128)


def _start_torch(torch: ModuleType) -> None:
    with contained("A trial's set-up draws other numbers from torch at each start"):
        start = _entropy.start
        if "torch" in start:
            torch.set_rng_state(torch.tensor(start["torch"], device="cpu"))
        else:  # the first start imported torch, which then had a random seed
            torch.default_generator.manual_seed(start[_ENTROPY][0] % (1 << 63))
        if "cuda" in start:
            generators.put_back_cuda(start["cuda"])
        elif not internals.has_waiting_cuda_seed():
            torch.cuda.manual_seed_all(torch.initial_seed())  # which waits until CUDA starts
