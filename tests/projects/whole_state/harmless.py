"""Trains a seeded case with each value of `state` in the arguments, where "plain" is without our callback."""

import sys
from pathlib import Path

import numpy
import worlds
from cases import config_of
from runs import fit
from witness import weights_of

from tune_resume import RegistryCallback

from driver import answer, start


class Awkward(worlds.Counting):
    def on_algorithm_init(self, *, algorithm, **_):
        self.stream = (n for n in range(9))
        if hasattr(algorithm.local_replay_buffer, "rng"):  # which RLlib's seed does not reach
            algorithm.local_replay_buffer.rng = numpy.random.default_rng(0)

    def on_train_result(self, *, algorithm, result, **_):
        super().on_train_result(algorithm=algorithm, result=result)
        result["weights"] = weights_of(algorithm)


class Seeded(worlds.WithHandle):
    def __init__(self, config=None):
        super().__init__(config)
        self.slope = numpy.zeros(3)


start()
found, config = {}, config_of(f"DQN {sys.argv[1]} handle", env=Seeded, callbacks=Awkward, seed=1)
for state in sys.argv[2:]:
    result = fit("DQN", config, 3, state, [] if state == "plain" else [RegistryCallback(state=state)])[0]
    ours = sorted({path.name for path in Path(result.path).rglob("tune_resume*")})
    found[state] = {"weights": result.metrics["weights"], "files": ours}
answer(found)
