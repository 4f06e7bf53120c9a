"""A trial of 80 steps, in a script with signal handlers. argv has the checkpoint options as JSON."""

import json
import signal
import sys

from tune_resume import RegistryCallback

from counting import Counter, tuner
from driver import answer, start


def mine(number, frame):
    print("my handler got", number)


signal.signal(signal.SIGTERM, mine)
signal.signal(signal.SIGUSR1, mine)
experiment = tuner(
    Counter, {"x": 1}, stop=80, checkpoints=json.loads(sys.argv[1]), callbacks=[RegistryCallback()]
)
start()
try:
    experiment.fit()
finally:
    answer([signal.getsignal(number) is mine for number in (signal.SIGTERM, signal.SIGUSR1)])
