"""A trial that looks at its project in every way that Python offers."""

import importlib.metadata
import importlib.resources
import importlib.util
import inspect
import multiprocessing
import os
import pkgutil
import subprocess
import sys
from pathlib import Path

import mapped
import toy.model
import toy.plugins

from driver import answer

here = Path(toy.__file__).parent
sys.path.append(str(here.parent / "lib"))
import helper  # noqa: E402

spec = importlib.util.spec_from_file_location("by_path", here / "model.py")
spec.loader.exec_module(by_path := importlib.util.module_from_spec(spec))


def output_of(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True).split()


with open(f"{here}/table.txt") as file:
    opened = file.read()
with multiprocessing.get_context("spawn").Pool(1) as pool:
    spawned = pool.apply(toy.model.version)
answer(
    {
        "code": [toy.model.version(), by_path.version(), helper.VERSION, mapped.inner.VERSION],
        "children": [spawned, output_of("-m", "toy.tool")[0], output_of(here / "tool.py", "x")[::2]],
        "source": inspect.getsource(toy.model.version),
        "paths": [inspect.getfile(toy.model.version), *toy.__path__] == [str(here / "model.py"), str(here)],
        "plugins": [module.name for module in pkgutil.iter_modules(toy.plugins.__path__)],
        "data": [
            (here / "table.txt").read_text(),
            opened,
            os.path.getsize(here / "table.txt"),
            pkgutil.get_data("toy", "table.txt").decode(),
            importlib.resources.files("speech").joinpath("words.txt").read_text(),
        ],
        "metadata": [
            importlib.metadata.version("Toy_Box"),
            [e.load()() for e in importlib.metadata.entry_points(group="toys")],
        ],
    }
)
