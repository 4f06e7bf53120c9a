"""What each pass has computed, and the place at which a trial waits for its kill.

A trial is killed in its last pass, so it has shown how it would have ended, seeded or not.
"""

import hashlib
import json
import os
import time
from pathlib import Path

import numpy
from ray import train, tune

api = tune if hasattr(tune, "RunConfig") else train  # Ray 2.8 has these in ray.train

PASSES, SAVED_AFTER = 7, 4


def digest(*values):
    arrays = [value.detach().numpy() if hasattr(value, "detach") else value for value in values]
    return hashlib.sha256(b"".join(numpy.asarray(array).tobytes() for array in arrays)).hexdigest()[:16]


def note(config, number, *values):
    """Write down the pass with this number, counted from 1."""
    lab = Path(os.environ["lab".upper()])
    with open(lab / f"ledger-{config['case']}", "a") as file:
        print(json.dumps([number, digest(*values)]), file=file)
    while number == PASSES and (lab / "closed").exists():
        (lab / f"waiting-{config['case']}").touch()
        time.sleep(0.2)
