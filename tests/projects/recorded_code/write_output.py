"""A trial that writes beside its own code: it adds, appends to, rewrites, replaces and deletes files."""

import os
from pathlib import Path

import toy

from driver import answer

here = Path(toy.__file__).parent
(here / "out").mkdir()
(here / "out/model.txt").write_text("trained")
with open(here.parent / "speech/words.txt", "a") as log:
    log.write(" maybe")
(here / "table.txt").write_text((here / "table.txt").read_text() + " 9")
seen = [(here / "table.txt").read_text(), (here.parent / "speech/words.txt").read_text().split()]

(here / "out/old.txt").write_text("old")
os.utime(here / "out/old.txt", (0, 0))
os.replace(here / "out/old.txt", here / "table.txt")
(here.parent / "speech/words.txt").unlink()
answer([*seen, (here / "table.txt").read_text(), (here.parent / "speech/words.txt").exists()])
