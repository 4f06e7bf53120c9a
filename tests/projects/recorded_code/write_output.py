"""A trial that writes beside its own code: a new file, an appended one and a rewritten one."""

from pathlib import Path

import toy

from driver import answer

here = Path(toy.__file__).parent
(here / "out").mkdir()
(here / "out/model.txt").write_text("trained")
with open(here.parent / "speech/words.txt", "a") as log:
    log.write(" maybe")
(here / "table.txt").write_text((here / "table.txt").read_text() + " 9")
answer([(here / "table.txt").read_text(), (here.parent / "speech/words.txt").read_text().split()])
