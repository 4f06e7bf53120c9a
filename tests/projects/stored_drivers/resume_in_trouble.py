"""Resume twice on a storage whose pieces a trial cannot read: first for good, and then for a moment."""

import errno
import os

from fsspec.implementations.local import LocalFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem

from tune_resume import safe_restore

from driver import EXP, LAB, answer, start

DRIVER, DENIED, BUSY = os.getpid(), LAB / "denied", LAB / "busy"


class Troubled(FSSpecHandler):
    def open_input_stream(self, path):
        if "tune_resume_pieces" in path and os.getpid() != DRIVER:
            if DENIED.exists():
                raise PermissionError(errno.EACCES, "The token has expired")
            if requests_left := int(BUSY.read_text()):
                BUSY.write_text(str(requests_left - 1))
                raise OSError("503 Slow Down")
        return super().open_input_stream(path)


def errors_of_a_resume():
    storage = PyFileSystem(Troubled(LocalFileSystem(auto_mkdir=True)))
    return [str(error) for error in safe_restore(EXP, storage_filesystem=storage).fit().errors]


start()
DENIED.touch()
BUSY.write_text("10")
first = errors_of_a_resume()
DENIED.unlink()
answer([first, errors_of_a_resume(), int(BUSY.read_text())])
