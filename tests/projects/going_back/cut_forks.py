"""Forks again and again in a child that is killed one write later each time, and prints the exit codes."""

import itertools
import os
import signal
import sys

from tune_resume import fork
from tune_resume._record.folder import Folder


def fork_until(last):
    create, writes = Folder.create, itertools.count()

    def create_or_die(folder, name):
        stream = create(folder, name)
        if folder.exists(name) and next(writes) == last:
            os.kill(os.getpid(), signal.SIGKILL)
        return stream

    Folder.create = create_or_die
    fork(sys.argv[1], f"{sys.argv[2]}/{last}", trial="b")
    os._exit(0)


codes = []
while 0 not in codes:
    child = os.fork() or fork_until(len(codes))
    codes.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(codes)
