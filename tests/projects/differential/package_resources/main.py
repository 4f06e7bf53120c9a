"""A namespace package that reads its resources, lists its plug-ins and looks at its own source."""

import probe
from ray import tune
from speech.training import train

probe.finish(tune.Tuner(train, run_config=probe.run_config()).fit())
