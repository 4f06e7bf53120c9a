"""Resumes while the trainable's loading code has a bug, and again without it."""

import os
from pathlib import Path

from tune_resume import RegistryCallback, safe_restore

from counting import Counter, tuner
from driver import EXP, answer, start, summary


class Clumsy(Counter):
    def load_checkpoint(self, folder):
        assert not Path(os.environ["LAB"], "bug").exists()
        super().load_checkpoint(folder)


start()
tuner(Clumsy, {"x": 1}, stop=3, checkpoints={"checkpoint_frequency": 1}, callbacks=[RegistryCallback()]).fit()
Path(os.environ["LAB"], "bug").touch()
failed = summary(safe_restore(EXP, stop={"training_iteration": 5}).fit())
Path(os.environ["LAB"], "bug").unlink()
answer(failed + summary(safe_restore(EXP, resume_errored=True).fit()))
