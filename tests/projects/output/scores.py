"""A trial that keeps its best score beside its code, in files that Python's `open` never writes."""

import contextlib
import sqlite3
import subprocess
from pathlib import Path

from ray import tune

from counting import work

HERE = Path(__file__).parent
SCORES = [20, 90, 50, 95, 40, 30]


class Scores(tune.Trainable):
    def step(self):
        work(self.config, self.iteration + 1, 0)
        score = SCORES[self.iteration]
        if score > int((HERE / "best.txt").read_text()):
            subprocess.run(f"printf {score} > new && mv new best.txt", shell=True, cwd=HERE, check=True)
        with contextlib.closing(sqlite3.connect(HERE / "scores.db")) as database, database:
            database.execute("insert into scores values (?)", [score])
        return {"value": score, "input": (HERE / "input.txt").read_text()}

    def save_checkpoint(self, folder):
        return {"step": self.iteration}

    def load_checkpoint(self, state):
        pass

    def cleanup(self):
        (HERE / "last_words.txt").write_text(f"ended at {self.iteration}")
