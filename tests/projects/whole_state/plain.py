"""Restores each case's third checkpoint with RLlib alone, and answers with the outcomes of the next step."""

import os
import sys
from pathlib import Path

from cases import config_of
from witness import outcome

from driver import EXP, answer, start

del os.environ["LAB"]  # so that nothing is noted
start(num_cpus=64)
outcomes = {}
for name in sys.argv[1:]:
    algorithm = config_of(name).build()
    algorithm.restore(str(Path(EXP, name, "checkpoint_000000")))
    try:
        outcomes[name] = outcome(algorithm, algorithm.train())
    except Exception as error:  # a league does not survive that
        outcomes[name] = {"weights": repr(error)}
    algorithm.stop()
answer(outcomes)
