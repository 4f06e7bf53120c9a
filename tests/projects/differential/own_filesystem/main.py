"""Storage through a filesystem handler that the script defines."""

import tempfile
from pathlib import Path

import fsspec
import probe
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray import tune


class TeamStorage(FSSpecHandler):
    def get_type_name(self):
        return "team-storage"


def train(config):
    probe.observe("trial")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.txt").write_text("trained")
        tune.report({"score": 1}, checkpoint=tune.Checkpoint.from_directory(folder))


storage = PyFileSystem(TeamStorage(fsspec.filesystem("file", auto_mkdir=True)))
probe.finish(tune.Tuner(train, run_config=probe.run_config(storage_filesystem=storage)).fit())
