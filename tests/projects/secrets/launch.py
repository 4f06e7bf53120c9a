"""A trainable and a callback that hold the key from .env, and trials that read variables from the shell."""

import os
import zlib
from pathlib import Path

from ray import tune

from tune_resume import RegistryCallback

from counting import Counter, tuner
from driver import start

os.environ.update(line.split("=") for line in Path(".env").read_text().split())
HEADER = f"Bearer {os.environ['BROKER_KEY']}".encode()
MODE = os.environ["MODE"]


class Trader(Counter):
    def step(self):
        return super().step() | {
            "header": zlib.crc32(HEADER),
            "mode": MODE,
            "shell": [os.getenv(name) for name in ("SCALE", "EXTRA", "FLAVOUR")],
        }


class Reporter(tune.Callback):
    urls = ()

    def on_trial_result(self, result, **info):
        self.urls = self.urls or [f"https://127.0.0.1/?key={os.environ['BROKER_KEY']}"]
        result["url"] = zlib.crc32(self.urls[0].encode())

    def get_state(self):
        return {"urls": self.urls}

    def set_state(self, state):
        self.urls = state["urls"]


start()
callbacks = [Reporter(), RegistryCallback()]
tuner(Trader, {"x": 1}, callbacks=callbacks, stop=4, checkpoints={"checkpoint_frequency": 1}).fit()
