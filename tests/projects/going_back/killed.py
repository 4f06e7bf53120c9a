"""Takes a trial back, and is killed at the moment in argv."""

import os
import signal
import sys

from tune_resume import safe_restore
from tune_resume._record.record import Record

from driver import EXP, start


def killing_after(method):
    def call(*arguments):
        method(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    return call


setattr(Record, sys.argv[1], killing_after(getattr(Record, sys.argv[1])))
start()
safe_restore(EXP, checkpoint=2, config={"scale": 10}).fit()
