"""Reads the experiment in argv with Ray's own `ExperimentAnalysis`."""

import sys

from ray import tune

from driver import answer

analysis = tune.ExperimentAnalysis(sys.argv[1])
answer([analysis.get_best_trial("value", "max").config["x"], [t.status for t in analysis.trials]])
