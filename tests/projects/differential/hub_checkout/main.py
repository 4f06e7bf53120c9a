"""A trial puts another checkout in front of the path, whose `utils` is not the project's."""

import sys

import probe
from ray import tune


def train(config):
    checkout = probe.LAB / "hub"
    checkout.mkdir(exist_ok=True)
    (checkout / "utils.py").write_text("OWNER = 'the hub'")
    sys.path.insert(0, str(checkout))
    import utils

    probe.observe("trial")
    return {"owner": utils.OWNER}


probe.finish(tune.Tuner(train, run_config=probe.run_config()).fit())
