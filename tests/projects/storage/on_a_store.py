"""One trial of six steps, on the filesystem that STORE describes. argv says what to do with it, in order."""

import json
import os
import sys
import time

import pyarrow.fs
from ray import tune

from tune_resume import RegistryCallback, safe_restore

from counting import Counter, tuner
from driver import EXP, LAB, answer, start, summary


class HoldBeforeJournal(tune.Callback):
    """Waits for a kill when the third checkpoint is in storage and not yet in the journal."""

    def on_checkpoint(self, checkpoint, **info):
        if checkpoint.path.endswith("2") and (LAB / "hold-unjournaled").exists():
            (LAB / "is-held").touch()
            time.sleep(300)


def connect(kind, options):
    if kind in ("S3FileSystem", "AzureFileSystem", "GcsFileSystem"):
        return getattr(pyarrow.fs, kind)(**options)
    import fsspec

    return pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(fsspec.filesystem(kind, **options)))


def launch():
    return tuner(
        Counter,
        {"x": 1},
        callbacks=[RegistryCallback(), HoldBeforeJournal()],
        stop=6,
        checkpoints={"checkpoint_frequency": 1},
        run={"storage_filesystem": store},
        trial_dirname_creator=lambda trial: "trial",
    )


def resume():
    return safe_restore(EXP, storage_filesystem=store)


def rewind():
    return safe_restore(EXP, storage_filesystem=store, checkpoint=4, config={"scale": 10})


store, outcomes = connect(*json.loads(os.environ["STORE"])), []
start()
for action in sys.argv[1:]:
    [result] = summary(globals()[action]().fit())
    [as_ray_reads_it] = tune.ResultGrid(tune.ExperimentAnalysis(EXP, storage_filesystem=store))
    kept = [int(checkpoint.path[-6:]) for checkpoint, _ in as_ray_reads_it.best_checkpoints]
    outcomes.append({"value": result["value"], "kept": kept})
answer(outcomes)
