"""Takes the experiment's lease and keeps it."""

import os
import time

from tune_resume._record.folder import Folder
from tune_resume._record.lease import Lease

from driver import answer

Lease(Folder.at(os.environ["EXP"]))
answer("held")
time.sleep(300)
