"""Looks at the experiments in argv, and tells what was unpickled and whether Ray was imported."""

import contextlib
import sys

from tune_resume._cli import main

from driver import answer

loaded = []
sys.addaudithook(lambda event, details: event == "pickle.find_class" and loaded.append(details))
for path in sys.argv[1:]:
    for command in ("status", "doctor", "diff"):
        with contextlib.suppress(SystemExit):
            main([command, path])
answer([loaded, "ray" in sys.modules])
