"""Azurite, Microsoft's emulator of Azure Blob Storage, on 127.0.0.1. `make test-stores` installs it."""

import base64
import contextlib
import os
import re
import secrets
import subprocess

import pyarrow.fs

from tests.lab import CHECKOUT, wait_for

HOME = CHECKOUT / ".venv-azurite"
ACCOUNT = "testing"


class Container:
    """Has the container "bucket". Clients get the account's key, so that none looks for other credentials."""

    def __init__(self, port, key):
        host = f"127.0.0.1:{port}"
        self.options = {"account_name": ACCOUNT, "account_key": key}
        for service in ("blob", "dfs"):
            self.options |= {f"{service}_storage_authority": host, f"{service}_storage_scheme": "http"}
        self.connection_string = (
            f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={key};"
            f"BlobEndpoint=http://{host}/{ACCOUNT}"
        )
        self.filesystem = pyarrow.fs.AzureFileSystem(**self.options)
        self.filesystem.create_dir("bucket")


@contextlib.contextmanager
def container(folder):
    key, log = base64.b64encode(secrets.token_bytes(32)).decode(), folder / "azurite.log"
    flags = "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --skipApiVersionCheck"
    path = f"{HOME / 'node/bin'}{os.pathsep}{os.environ['PATH']}"  # for where the system's Node is too old
    with open(log, "w") as out:
        server = subprocess.Popen(
            [HOME / "node_modules/.bin/azurite-blob", "--silent", *flags.split()],
            cwd=folder,
            env=os.environ | {"PATH": path, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"},
            stdout=out,
            stderr=subprocess.STDOUT,
        )

    def port():
        assert server.poll() is None, log.read_text()
        return re.search(r"listens on http://127\.0\.0\.1:(\d+)\n", log.read_text())

    try:
        yield Container(wait_for(port, "Azurite")[1], key)
    finally:
        server.kill()
        server.wait()
