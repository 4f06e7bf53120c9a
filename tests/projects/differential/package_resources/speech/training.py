import importlib
import inspect
import pkgutil
from importlib import resources
from pathlib import Path

import probe
from speech import voices


def train(config):
    names = [module.name for module in pkgutil.walk_packages(voices.__path__, "speech.voices.")]
    pitches = [importlib.import_module(name).PITCH for name in names]
    probe.observe("trial", file=inspect.getfile(train))
    (Path(__file__).parent / "out").mkdir()
    (Path(__file__).parent / "out/model.txt").write_text("trained")
    words = resources.files("speech").joinpath("words.txt").read_text().split()
    return {"words": words, "pitches": pitches, "lines": len(inspect.getsource(train).splitlines())}
