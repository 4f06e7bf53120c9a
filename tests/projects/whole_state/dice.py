"""Loses the state beside a class trainable's third checkpoint, and answers with both runs of that step."""

from pathlib import Path

from runs import Dice, fit

from tune_resume import safe_restore

from driver import EXP, answer, start

start()
first = fit(Dice, {}, 3, keep=2)[0]
Path(first.path, "tune_resume_pieces/000002-variables").unlink()
again = safe_restore(EXP, stop={"training_iteration": 4}).fit()[0]
pieces = sorted(path.name for path in Path(again.path, "tune_resume_pieces").iterdir())
files = [path.name for path in Path(again.checkpoint.path).iterdir()]
answer([first.metrics["throws"], again.metrics_dataframe["throws"][2], pieces, files])
