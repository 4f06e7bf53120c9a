"""An S3 server on 127.0.0.1."""

import contextlib
import logging
import re

import pyarrow.fs


class Bucket:
    def __init__(self, port, requests):
        self.requests = requests  # the server's log
        endpoint = self.endpoint = f"127.0.0.1:{port}"
        self.query = f"?endpoint_override={endpoint}&scheme=http&region=us-east-1"
        self.env = {"AWS_ACCESS_KEY_ID": "testing", "AWS_SECRET_ACCESS_KEY": "s3-secret"}
        self.options = {
            "access_key": "testing",
            "secret_key": "s3-secret",
            "endpoint_override": endpoint,
            "scheme": "http",
            "region": "us-east-1",
        }
        self.filesystem = pyarrow.fs.S3FileSystem(**self.options, allow_bucket_creation=True)
        self.filesystem.create_dir("bucket")

    def uri(self, path):
        return f"s3://bucket/{path}{self.query}"

    def calls(self):
        """The method and the path of each request so far."""
        return [re.search(r"(GET|HEAD|PUT|POST|DELETE) ([^ ?]*)", line).groups() for line in self.requests]

    def download(self, path, destination):
        return download(self.filesystem, f"bucket/{path}", destination)


def download(filesystem, root, destination):
    selector = pyarrow.fs.FileSelector(root, recursive=True)
    for info in filter(lambda info: info.is_file, filesystem.get_file_info(selector)):
        file = destination / info.path.removeprefix(f"{root}/")
        file.parent.mkdir(parents=True, exist_ok=True)
        with filesystem.open_input_stream(info.path) as stream:
            file.write_bytes(stream.read())
    return destination


@contextlib.contextmanager
def bucket():
    from moto.core.base_backend import BackendDict
    from moto.server import ThreadedMotoServer

    requests, log = [], logging.getLogger("werkzeug")

    def note(record):
        requests.append(record.getMessage())
        return False  # and do not print it

    log.setLevel(logging.INFO)
    log.addFilter(note)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        yield Bucket(server.get_host_and_port()[1], requests)
    finally:
        server.stop()
        BackendDict.reset()  # moto keeps its objects in the process, where the next server would find them
        log.removeFilter(note)
