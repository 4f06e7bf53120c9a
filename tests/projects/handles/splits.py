"""A module that declares three artifacts with one file name, under the folder in SPLITS."""

import os
from pathlib import Path

from tune_resume import artifact


def data(split):
    return artifact(Path(os.environ["SPLITS"]) / split / "data.txt")


TRAIN, TEST, AGAIN = data("train"), data("test"), data("again")
