"""Runs DQN on a storage that has no room for the pieces of its third and fourth checkpoints at first."""

import errno
import sys

from cases import config_of
from fsspec.implementations.local import LocalFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem
from runs import fit

from tune_resume import safe_restore

from driver import EXP, LAB, answer, start

HOLD = LAB / "hold-5"


class Full(FSSpecHandler):
    def open_output_stream(self, path, metadata):
        if HOLD.exists() and any(f"tune_resume_pieces/{index:06d}" in path for index in (2, 3)):
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().open_output_stream(path, metadata)


storage = PyFileSystem(Full(LocalFileSystem(auto_mkdir=True)))
start()
if sys.argv[1] == "resume":
    answer([str(error) for error in safe_restore(EXP, storage_filesystem=storage).fit().errors])
else:
    fit("DQN", config_of(sys.argv[2]), stop=6, keep=1, storage_filesystem=storage)
