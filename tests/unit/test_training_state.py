"""What a function's state stores, and what it leaves to the set-up."""

import subprocess
import sys

import numpy
import pandas
import pytest
import scipy.sparse

from tune_resume._state import chunks
from tune_resume._state.in_files import DeduplicatingWriter
from tune_resume._trainables.saving import OWN
from tune_resume._trainables.state import TrainingState


@pytest.fixture(autouse=True)
def _no_project(monkeypatch):
    """The other tests' modules would count as the project's, and their variables would be set."""
    monkeypatch.setattr("tune_resume._trainables.state.variables_of_modules", lambda _: {})


class Counting:
    def __init__(self):
        self.size = 0

    def put(self, parts):
        self.size += sum(part.data.nbytes for part in parts)
        return chunks.inline(parts)


def table(values):
    frame = pandas.DataFrame(values[:, :2], columns=["a", "b"])
    frame["c"] = values[:, 2]
    frame["label"] = [f"class {number % 7}" for number in range(len(frame))]
    return frame


def tensors(values):
    torch = pytest.importorskip("torch")
    data = torch.utils.data.TensorDataset(torch.tensor(values))
    return torch.utils.data.DataLoader(torch.utils.data.random_split(data, [0.8, 0.2])[0], 4096, shuffle=True)


DATA_SETS = {
    "array": (lambda values: values, lambda data: data[:10].sum()),
    "table": (table, lambda data: (data.sample(9), data[["a", "c"]].values, data.groupby("label").a.mean())),
    "sparse": (scipy.sparse.csr_matrix, lambda data: (data[:10] @ data[:10].T, data.sum(), data.max())),
    "rows": (lambda values: [{"x": row} for row in values.tolist()], lambda data: data[5]["x"]),
    "loader": (tensors, lambda data: next(iter(data))),
}


@pytest.mark.parametrize("kind", DATA_SETS)
def test_a_data_set_that_training_only_reads_is_not_stored(kind):
    make, read = DATA_SETS[kind]
    variables = {
        "data": make(numpy.random.default_rng(0).normal(size=(50_000, 3))),
        "weights": numpy.zeros(1000),
    }
    state = TrainingState({OWN: variables}, owns_checkpoint=True, stores_drawn=True)
    read(variables["data"])
    variables["weights"] += 1
    stored = Counting()
    state.capture(DeduplicatingWriter(stored, [], {}))
    state.close()
    assert 8000 < stored.size < 600_000  # small arrays have 512 KiB


@pytest.mark.parametrize(("width", "is_put_back"), [(2, True), (200, False)])
def test_data_that_comes_out_otherwise_is_put_back_whole_or_named(width, is_put_back):
    def set_up(seed):
        rng = numpy.random.default_rng(seed)
        return {"samples": rng.normal(size=(1000, width)), "labels": rng.normal(size=1000), "count": 0}

    first, second = set_up(0), set_up(1)
    saving, resuming = (
        TrainingState({OWN: one}, owns_checkpoint=True, stores_drawn=True) for one in (first, second)
    )
    first["count"] = 5
    filled = resuming.fill(saving.capture(DeduplicatingWriter(Counting(), [], {})), {}, [], is_changed=False)
    saving.close()
    resuming.close()
    expected = set_up(0 if is_put_back else 1)
    assert all(numpy.array_equal(second[name], expected[name]) for name in ("samples", "labels"))
    assert second["count"] == 5 and filled.differing == ([] if is_put_back else ["samples", "labels"])


def test_a_function_imports_the_engine_only_when_it_needs_it_and_that_draws_no_numbers():
    program = """
import sys
from tune_resume._state.fingerprints import fingerprint
from tune_resume._trainables import function_trial, randomness, training

assert "tune_resume._state.chunks" not in sys.modules
before = fingerprint(randomness.now())
training.import_engine()
assert {"tune_resume._state.pieces", "tune_resume._trainables.state"} <= sys.modules.keys()
assert fingerprint(randomness.now()) == before
"""
    subprocess.run([sys.executable, "-c", program], check=True)
