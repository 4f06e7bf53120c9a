"""Uses signals, a lease and the cache after taking away what Windows lacks."""

# ruff: noqa: E402
import errno
import os
import signal

# These look at the system as they are imported.
import filelock  # noqa: F401
import psutil  # noqa: F401
import pyarrow.fs  # noqa: F401

from driver import answer


def lacks(*args, **kwargs):
    raise OSError(errno.ENOENT, "there is no /proc")


del signal.SIGUSR1, os.getuid
os.readlink, os.environ["USERNAME"] = lacks, "me"
from tune_resume import ExperimentInUse
from tune_resume._code.cache import cached
from tune_resume._record.folder import Folder
from tune_resume._record.lease import Lease
from tune_resume._run.signals.handlers import StopRequest

stop = StopRequest({})
stop.listen()
signal.raise_signal(signal.SIGTERM)
stop.put_back()

folder = Folder.at(os.environ["EXP"])
first = Lease(folder)
try:
    Lease(folder)
except ExperimentInUse as error:
    refusal = str(error)
first.release()
Lease(folder).release()

copy = cached("source", "abc", lambda folder: (folder / "file").write_text("kept"))
answer([stop.is_requested, refusal, (copy / "file").read_text()])
