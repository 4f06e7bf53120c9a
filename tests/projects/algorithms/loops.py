"""Run a loop for each case in the arguments, up to the iteration in $UNTIL. None ends before all have run."""

import contextlib
import os
import sys
import threading

import recipes

from tune_resume import resume_or_build

from driver import LAB, RESULTS, start

start(num_cpus=32)
until = int(os.environ["UNTIL"])
with contextlib.ExitStack() as loops:
    for case in sys.argv[1:]:
        loop = resume_or_build(recipes.config_of(case), RESULTS / case, checkpoint_frequency=recipes.SAVED_AT)
        algorithm = loops.enter_context(loop)
        loops.callback(algorithm.stop)
        while algorithm.iteration < until:
            algorithm.train()
    if until < recipes.LAST:
        (LAB / "waiting").touch()
        threading.Event().wait()
