"""An emulator of Google Cloud Storage on 127.0.0.1. `make test-stores` installs it."""

import contextlib
import logging
import socket
from unittest import mock

import pyarrow.fs


class Bucket:
    """Is named "bucket". Clients are anonymous, so that none looks for credentials."""

    def __init__(self, port):
        self.options = {"anonymous": True, "scheme": "http", "endpoint_override": f"127.0.0.1:{port}"}
        self.filesystem = pyarrow.fs.GcsFileSystem(**self.options)


@contextlib.contextmanager
def bucket():
    from gcp_storage_emulator.server import create_server
    from gcp_storage_emulator.storage import Storage

    emulators_listing = Storage.get_file_list

    def listing(storage, name, prefix=None, delimiter=None, *args, **options):
        """GCS also lists the objects that mark folders, since pyarrow asks for `includeTrailingDelimiter`."""
        objects, folders = emulators_listing(storage, name, prefix, delimiter, *args, **options)
        by_name = {one["name"]: one for one in emulators_listing(storage, name, prefix)[0]}
        shown = {one["name"] for one in objects} | (by_name.keys() & set(folders))
        return [by_name[each] for each in sorted(shown)], folders

    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    logging.getLogger("gcp_storage_emulator").setLevel(logging.CRITICAL)
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    with mock.patch.object(Storage, "get_file_list", listing):
        server.start()
        try:
            yield Bucket(port)
        finally:
            server.stop()
