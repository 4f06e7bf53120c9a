import functools
import queue
import threading
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from tune_resume._pickles.culprits import unpicklable

pytestmark = pytest.mark.every_ray


class Encoder:
    def __init__(self):
        self.size = 3
        self.session = threading.Lock()


class Careful(Encoder):
    def __getstate__(self):
        return {"size": self.size}


class Refusing(Encoder):
    def __reduce__(self):
        raise RuntimeError("no")


@dataclass(slots=True)
class Slotted:
    inner: object


def test_the_culprit_is_named_by_its_path():
    space = {"lr": 0.1, "env_config": {"encoder": Encoder(), "fine": Careful()}}
    assert unpicklable(space, "param_space") == ['param_space["env_config"]["encoder"].session (Lock)']


def test_every_culprit_is_named():
    value = [Slotted(threading.RLock()), {1: (n for n in ())}, functools.partial(print, file=Encoder())]
    assert sorted(unpicklable(value, "v")) == [
        "v[0].inner (RLock)",
        "v[1][1] (generator)",
        'v[2].keywords["file"].session (Lock)',
    ]


def test_closures_globals_and_classes_stored_by_value_are_searched():
    script = {"__name__": "__main__", "LOCK": threading.Lock(), "unused": threading.Lock()}
    exec("class Env:\n def step(self): return [LOCK for _ in self.unused]", script)
    encoder = Encoder()
    assert unpicklable(script["Env"], "Env") == ["Env.step.<global LOCK> (Lock)"]
    assert unpicklable(lambda: encoder, "creator") == ["creator.<closure encoder>.session (Lock)"]


def test_a_cycle_does_not_blame_its_other_members():
    encoder = Encoder()
    encoder.owner = {"encoder": encoder}
    assert unpicklable(encoder, "e") == ["e.session (Lock)"]


def test_an_object_that_refuses_or_belongs_to_a_library_is_named_as_a_whole():
    assert unpicklable([Refusing(), queue.Queue()], "v") == ["v[0] (Refusing)", "v[1] (Queue)"]


def test_large_data_that_pickles_is_not_copied():
    data = {"array": np.zeros(50_000_000, np.uint8), "bytes": bytes(50_000_000), "fn": lambda: 1}
    tracemalloc.start()
    try:
        assert unpicklable(data, "data") == []
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
