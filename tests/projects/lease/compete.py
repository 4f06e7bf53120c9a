"""Tries to take the lease, with a quick heartbeat, and keeps it. argv says whether there are file locks."""

import os
import sys
import time

from tune_resume._record import lease
from tune_resume._record.folder import Folder
from tune_resume.errors import ExperimentInUse

lease.BEAT_S = 0.05
if sys.argv[1] == "without locks":
    lease.lock_at = lambda path: None
try:
    lease.Lease(Folder.at(os.environ["EXP"]))
except ExperimentInUse:
    print("outcome: refused")
else:
    print("outcome: held")
    time.sleep(300)
