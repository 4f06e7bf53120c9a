"""Leave the random numbers of a seeded script as they were."""

import contextlib
import random
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def generators_kept(seed: int | None = None) -> Iterator[None]:
    """Put the global generators of Python, numpy and torch back after a block, which starts from `seed`."""
    import numpy

    torch = sys.modules.get("torch")
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(numpy.random.set_state, numpy.random.get_state())
        if torch:
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        if seed is not None:
            random.seed(seed)
            numpy.random.seed(seed)
            if torch:  # `torch.manual_seed` would also seed the GPUs
                torch.default_generator.manual_seed(seed)
        yield
