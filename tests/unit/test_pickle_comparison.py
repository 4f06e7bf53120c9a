"""A value that another process has pickled, compared with the one that the same or an edited cell makes."""

import os
import pickle
import subprocess
import sys

import pytest

from tune_resume._pickles.comparison import differences
from tune_resume._ray.registry import classes_left_alone

pytestmark = pytest.mark.lengthy

CELL = """
import abc, argparse, collections, dataclasses, enum, functools, logging, pathlib, random
import numpy, pandas
from ray import tune

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass
class Sizes:
    width: int = 64

class Base(abc.ABC):
    LIMIT = 10
    @property
    def half(self):
        return self.LIMIT / 2
    @staticmethod
    def make():
        return [scale(x) for x in range(3) if x in {"a", "b", "c"}]

class Model(Base):
    def __init__(self):
        super().__init__()
        self.depth = 4
        self.me = self
        self.generator = random.Random()

logger = logging.getLogger("cell")
FACTOR = 1.5
def scale(x, power=2):
    logger.debug("scaling")
    return FACTOR * x**power if x else scale(1)

def build():
    class Local:
        SIZE = 6
    return Local()

value = {
    "local": build(),
    "plain": [Colour.RED, Sizes(), argparse.Namespace(rate=0.1), pathlib.Path("a"), {"x", "y", "z"}],
    "numbers": (float("nan"), numpy.int64(5), numpy.array([7.0, numpy.nan]), repr(object())),
    "space": collections.OrderedDict(lr=tune.qloguniform(1, 100, 1), pick=tune.choice([scale, None])),
    "objects": [Model(), functools.partial(scale, power=3), pandas.DataFrame({"a": [8, 9]})],
}
"""
DUMP = "\nimport sys; from ray import cloudpickle; sys.stdout.buffer.write(cloudpickle.dumps(value))"


@pytest.fixture(scope="module")
def recorded():
    data = subprocess.check_output(
        [sys.executable, "-c", CELL + DUMP], env=os.environ | {"PYTHONHASHSEED": "1"}
    )
    with classes_left_alone():
        return pickle.loads(data)


def places(recorded, cell):
    notebook = {"__name__": "__main__"}
    exec(cell, notebook)
    return differences(recorded, notebook["value"])


def test_the_same_cell_is_the_same_wherever_its_lines_are(recorded):
    assert places(recorded, "\n\n# a comment" + CELL) == []


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("Sizes()", "Sizes(32)", ""),
        ("rate=0.1", "rate=0.2", ""),
        ('Path("a")', 'Path("b")', ""),
        ('"z"', '"w"', ""),
        ("int64(5)", "int64(6)", ""),
        ("7.0", "7.5", ""),
        ("100, 1)", "100, 0.5)", ""),
        ("power=3", "power=4", ""),
        ("power=2", "power=5", "scale"),
        ("x**power", "x*power", "scale"),
        ("1.5", "2.5", "FACTOR, which scale uses"),
        ("LIMIT = 10", "LIMIT = 20", "Base"),
        ("LIMIT / 2", "LIMIT / 3", "Base.half"),
        ("range(3)", "range(4)", "Base.make"),
        ("SIZE = 6", "SIZE = 7", "build.Local"),
        ("[8, 9]", "[8, 0]", "a DataFrame object"),
    ],
)
def test_an_edit_is_found_and_named(recorded, old, new, place):
    assert places(recorded, CELL.replace(old, new)) == [place]
