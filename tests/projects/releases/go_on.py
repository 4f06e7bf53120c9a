"""Uses the agents named in the arguments in the ways that train on, and says how each went."""

import sys

import kinds
import numpy as np

from tune_resume import ResumeError, load_agent, load_algorithm, resume_or_build, warm_start

from driver import LAB, RESULTS, answer, start


def loaded(name):
    algorithm = load_algorithm(RESULTS / name)
    algorithm.train()
    algorithm.stop()
    return algorithm.iteration


def warm(name):
    """Tells whether a new run starts with the trained filter."""
    (LAB / name).mkdir()
    config = warm_start(kinds.config_of(name), {"default_policy": RESULTS / name})
    with resume_or_build(config, RESULTS / f"{name}-warm") as algorithm:
        algorithm.save_checkpoint(str(LAB / name))
    algorithm.stop()
    first, trained = (load_agent(path).typical_observation() for path in (LAB / name, RESULTS / name))
    return bool(np.allclose(first, trained))


def loop(name):
    with resume_or_build(kinds.config_of(name), RESULTS / name) as algorithm:
        algorithm.train()
    algorithm.stop()
    return algorithm.iteration


start()
kinds.register()
outcomes = {}
for name in sys.argv[1:]:
    for use in (loaded,) if name.endswith("tuned") else (loaded, warm, loop):
        try:
            outcomes[f"{name} {use.__name__}"] = use(name)
        except ResumeError as error:
            outcomes[f"{name} {use.__name__}"] = f"{type(error).__name__}: {error}"
answer(outcomes)
