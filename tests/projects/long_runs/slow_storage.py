"""A disk on which each write takes 50 ms, as on an object store."""

import time

from fsspec.implementations.local import LocalFileSystem
from pyarrow.fs import FSSpecHandler, PyFileSystem


class SlowHandler(FSSpecHandler):
    def open_output_stream(self, path, metadata):
        time.sleep(0.05)
        return super().open_output_stream(path, metadata)


def slow_disk():
    return PyFileSystem(SlowHandler(LocalFileSystem(auto_mkdir=True)))
