"""One script for every requeue, on a filesystem of its own. argv has the scale."""

import os
import sys

import pyarrow.fs
from ray import tune

from tune_resume import resume_or_start

from counting import Counter, tuner
from driver import answer, refusal, start, summary

start()
filesystem = pyarrow.fs.SubTreeFileSystem(os.environ["LAB"], pyarrow.fs.LocalFileSystem())
where = {"storage_path": "results", "storage_filesystem": filesystem}
space = {"x": tune.grid_search([1, 2]), "scale": int(sys.argv[1])}
built = tuner(Counter, space, stop=6, checkpoints={"checkpoint_frequency": 1}, callbacks=None, run=where)
unnamed = tuner(Counter, {}, callbacks=None, run={"name": None})
print(refusal(resume_or_start, unnamed))
answer(summary(resume_or_start(built).fit()))
print("again:", summary(resume_or_start(built).fit())[1]["value"])
