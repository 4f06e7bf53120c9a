"""A trial that saves after every step. Its first upload is cut short, and so is one once LAB has "full"."""

import errno
import shutil
from pathlib import Path

import pyarrow.fs

from tune_resume import RegistryCallback

from counting import Counter, tuner
from driver import LAB, start


class OnAFullDisk(Counter):
    def setup(self, config):
        super().setup(config)
        copy_files = pyarrow.fs.copy_files

        def copy_while_there_is_room(source, destination, **options):
            if not (LAB / "full").exists():
                return copy_files(source, destination, **options)
            (LAB / "full").unlink()
            shutil.copy(Path(source, "state.json"), Path(destination, "half"))
            raise OSError(errno.ENOSPC, "No space left on device")

        pyarrow.fs.copy_files = copy_while_there_is_room


(LAB / "full").touch()
start()
tuner(OnAFullDisk, {"x": 1}, stop=9, callbacks=[RegistryCallback(checkpoint_every_s=0)]).fit()
