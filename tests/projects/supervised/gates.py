"""Places at which a trial waits for the test, which kills it there or lets it pass."""

import os
import time
from pathlib import Path

LAB = Path(os.environ["LAB"])


def wait_at(gate, case):
    while (LAB / f"closed-{gate}").exists():
        (LAB / f"at-{gate}-{case}").touch()
        time.sleep(0.05)
