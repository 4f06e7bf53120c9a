"""A launch script whose own function has another program keep its best score beside the script."""

import os
import subprocess
from pathlib import Path

from tune_resume import RegistryCallback

from counting import api, tuner
from driver import start

BEST = Path(__file__).with_name("best.txt")


def train(config):
    before = int(subprocess.check_output(["cat", BEST]))
    subprocess.run(["sh", "-c", f"printf {before + 1} > $0", BEST], check=True)
    api.report({"value": before, "beside": sorted(os.listdir(os.path.dirname(__file__)))})


start()
tuner(train, {}, callbacks=[RegistryCallback()]).fit()
