"""Tries to resume its own experiment from a second process while it runs."""

import os
import subprocess
import sys
import threading
import time
from pathlib import Path

from tune_resume import RegistryCallback

from counting import count, tuner
from driver import EXP, answer, start, summary


def second_driver():
    while not Path(os.environ["LAB"], "steps.jsonl").exists():
        time.sleep(0.01)
    code = f"from tune_resume import safe_restore; safe_restore({EXP!r}).fit()"
    print(subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr)
    os.remove(Path(os.environ["LAB"], "hold-3"))


start()
threading.Thread(target=second_driver).start()
answer(summary(tuner(count, {"x": 1, "steps": 5}, callbacks=[RegistryCallback()]).fit()))
