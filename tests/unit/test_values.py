"""What a trial reported comes back from the journal in value and in type. Ray is not started."""

import collections
import datetime
import decimal
import enum
import json
import pickle
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from ray.tune.logger.json import SafeFallbackEncoder

from tune_resume._common.containment import Containment
from tune_resume._common.nested import merged
from tune_resume._experiment.rows import Row
from tune_resume._experiment.summary import read_journal
from tune_resume._experiment.trial import TrialState
from tune_resume._record.attempt import Attempt
from tune_resume._record.events import Point
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._results import encoding as values
from tune_resume._run.recorder import Recorder

pytestmark = pytest.mark.every_ray


class Phase(enum.IntEnum):
    TRAIN = 1


FLOATS = st.floats(width=16)
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(max_size=3),
    st.sampled_from(["null", "tensor(1.)", Phase.TRAIN, decimal.Decimal("0.1"), datetime.date.min, 1j, {1}]),
    st.builds(
        lambda kind, x: kind(x), st.sampled_from([np.float16, np.float32, np.float64, np.longdouble]), FLOATS
    ),
    st.builds(
        lambda kind, n: kind(n), st.sampled_from([np.int8, np.uint64, np.bool_, np.str_]), st.integers(0, 99)
    ),
    st.builds(np.full, st.sampled_from([(), (0,), (2,), (1, 2, 2)]), FLOATS, st.sampled_from(["f2", "f8"])),
    st.builds(lambda shape, x: torch.full(shape, x), st.sampled_from([(), (2,)]), FLOATS),
)
KEYS = st.one_of(
    st.text(max_size=2), st.integers(0, 2), st.sampled_from([None, True, 0.5, "1", (0, 1), np.int64(3)])
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(st.text(max_size=2), inner, max_size=3),
        st.dictionaries(KEYS, inner, max_size=3),
        st.dictionaries(st.text(max_size=2), inner, max_size=2).map(collections.OrderedDict),
    ),
    max_leaves=6,
)


class Trial(SimpleNamespace):
    __hash__ = object.__hash__


def described(value):
    """Equal only for the same values in the same types and order, NaN included."""
    if isinstance(value, dict):
        return type(value), [(described(key), described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(described, value))
    if isinstance(value, np.ndarray | torch.Tensor):
        return type(value), value.dtype, tuple(value.shape), repr(value.tolist())
    return type(value), repr(value)


def through_the_journal(folder, results):
    record = Record.new(Folder.at(folder))
    record.add(Attempt())
    journal = JournalWriter(record, 0, lambda: True)
    recorder = Recorder(record, journal, None, None, Containment())
    trial = Trial(trial_id="t", config={}, latest_checkpoint_result=None)
    recorder.follow(trial, TrialState("t", points=[Point(0, "", "")]))
    for result in results:
        recorder.reported(trial, result, judged=True)
    journal.commit()
    journal.close()
    return read_journal(record).trials["t"].rows


@pytest.mark.lengthy
@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.lists(st.dictionaries(st.one_of(st.sampled_from("abc"), KEYS), VALUES), min_size=1, max_size=3), VALUES
)
def test_any_result_comes_back_as_it_was_reported(tmp_path_factory, metrics, setting):
    results = [row | {"config": {"setting": setting}} for row in metrics]
    rows = through_the_journal(tmp_path_factory.mktemp("values"), results)
    assert described([values.reported(row) for row in rows.values()]) == described(results)


def test_status_can_read_every_number_without_unpickling(tmp_path):
    [row] = through_the_journal(
        tmp_path, [{"a": np.float32("nan"), "b": torch.tensor(0.5), "c": np.int8(3)}]
    ).values()
    assert repr(row.values) == "{'a': nan, 'b': 0.5, 'c': 3}"


def test_a_row_that_is_known_only_as_json_gets_its_numbers_back():
    reported = {
        "loss": np.float32("nan"),
        "inner": {"all": [np.float16("nan"), 1]},
        "config": {"device": "null"},
    }
    text = json.dumps(reported, cls=SafeFallbackEncoder)

    result = values.reported(
        Row(0, json.loads(text) | {"score": "tensor(0.2500, dtype=torch.float64)"}, True)
    )

    assert np.isnan([result["loss"], result["inner"]["all"][0]]).all()
    assert (result.pop("score"), result["config"]) == (0.25, {"device": "null"})
    assert json.dumps(result, cls=SafeFallbackEncoder) == text


def test_what_does_not_pickle_costs_only_itself_and_a_large_config_value_is_not_copied(tmp_path, caplog):
    result = {
        "lock": threading.Lock(),
        "loss": np.float32(1),
        "config": {"table": bytes(10**6), "shape": (1, 2)},
    }

    [row] = through_the_journal(tmp_path, [result]).values()

    back = values.reported(row)
    assert (type(back["loss"]), back["config"]["shape"]) == (np.float32, (1, 2))
    assert len(pickle.dumps([row.exact, row.exact_config])) < 1000
    assert "only as text: lock" in caplog.text


@pytest.mark.contained("Circular reference")
def test_a_row_that_cannot_be_journaled_leaves_a_gap_and_one_warning(tmp_path, caplog):
    circle = []
    circle.append(circle)
    rows = through_the_journal(tmp_path, [{"a": 1}, {"a": circle}, {"a": circle}, {"a": 4}])
    assert list(rows) == [0, 3]
    assert caplog.text.count("is not journaled") == 1


def test_a_key_and_its_spelling_in_json_are_one_key():
    assert merged({"w": {"0": 1, "null": 2}}, {"w": {0: 1, None: 2}}) == {"w": {0: 1, None: 2}}
    assert merged({"w": {0: 1, 1: 2}}, {"w": {"1": 5}}) == {"w": {0: 1, 1: 5}}
