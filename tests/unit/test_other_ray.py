"""What a resume under another release of Ray verifies before it starts Ray, and how it compares weights."""

import pickle
import types

import numpy as np
import pyarrow.fs
import pytest
from ray import cloudpickle
from ray.tune import Callback, schedulers, search
from ray.tune.stopper import CombinedStopper, MaximumIterationStopper, TimeoutStopper, TrialPlateauStopper

from tests.counting import contents
from tests.synthetic import write
from tune_resume import IncompatibleRecord, safe_restore
from tune_resume._pickles.store import for_this_pyarrow
from tune_resume._record.blobs import digest_of
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record
from tune_resume._resume.other_ray import shapes
from tune_resume._rllib.loading.comparison import unrestored_weights

pytestmark = pytest.mark.every_ray
GONE = b"\x80\x04\x8c\x08ray.tune\x8c\x04Gone\x93."  # a class that this release does not have


class Own(schedulers.ASHAScheduler):
    def __init__(self):  # not its parent's
        self.mine = 1


def test_objects_of_this_release_have_the_shape_that_it_expects():
    made = [
        schedulers.ASHAScheduler(),
        schedulers.HyperBandScheduler(),
        schedulers.MedianStoppingRule(),
        schedulers.PopulationBasedTraining(hyperparam_mutations={"x": [1]}),
        schedulers.ResourceChangingScheduler(),
        search.BasicVariantGenerator(),
        search.ConcurrencyLimiter(search.Searcher(), 1),
        search.Repeater(search.Searcher()),
        CombinedStopper(MaximumIterationStopper(1), TimeoutStopper(1), TrialPlateauStopper("x")),
        Callback(),
        Own(),
    ]
    found = shapes.tunes_objects_in([made, Callback])
    assert len(found) > len(made)
    assert [(item, names) for item in found if (names := shapes.lacking(item) + shapes.unused(item))] == []


def recorded(path, facts=(), **changed):
    """Write an experiment of an old Ray's, whose pickles are this one's apart from the changed ones."""
    values = {
        "trainable": print,
        "param_space": {},
        "searcher": search.BasicVariantGenerator(),
        "settings": {},
    }
    pickles = {name: cloudpickle.dumps(value) for name, value in values.items()} | changed
    parts = {name: digest_of(data) for name, data in pickles.items()}
    write(path, facts, packages={"ray": "1.0.0"}, parts=parts)
    for data in pickles.values():
        (path / "tune_resume/blobs").mkdir(exist_ok=True)
        (path / "tune_resume/blobs" / digest_of(data)).write_bytes(data)
    return path


def asha_with(**attributes):
    scheduler = schedulers.ASHAScheduler()
    vars(scheduler).update(attributes)
    scheduler.__dict__ = {name: value for name, value in vars(scheduler).items() if value is not ...}
    return cloudpickle.dumps(scheduler)


def test_all_that_does_not_load_is_refused_at_once_and_nothing_changes(tmp_path):
    search_state, callback_state = pickle.dumps({"searcher": GONE}), pickle.dumps({"Tally": GONE})
    facts = [
        {"type": "snapshot", "name": "a", "digest": digest_of(search_state)},
        {"type": "callbacks", "name": "b", "digest": digest_of(callback_state)},
    ]
    registry = pickle.dumps(({("env", "maze"): GONE}, {}))
    recorded(tmp_path, facts, stop=GONE, registry=registry, scheduler=asha_with(_trial_info=...))
    for name, data in (("a", search_state), ("b", callback_state)):
        Record.read(Folder.at(tmp_path)).snapshots.write(name, data)
    before = contents(tmp_path)

    with pytest.raises(IncompatibleRecord) as refusal:
        safe_restore(tmp_path, allow_other_ray=True)

    heading, *faults, step = str(refusal.value).splitlines()
    assert [fault.partition(" cannot be loaded")[0].strip() for fault in faults] == [
        "The recorded scheduler lacks AsyncHyperBandScheduler._trial_info, which this Ray expects.",
        "The recorded stop",
        "The env 'maze'",
        "The saved state of 'searcher'",
        "The saved state of 'Tally'",
    ]
    assert ("from Ray 1.0.0" in heading, "==1.0.0" in step) == (True, True)
    assert contents(tmp_path) == before


def test_a_state_that_this_ray_ignores_is_named_and_what_is_replaced_need_not_load(tmp_path, caplog):
    recorded(tmp_path, stop=GONE, scheduler=asha_with(_old_rungs=[0.5], _old_flag=None))
    safe_restore(tmp_path, allow_other_ray=True, stop={"loss": 1})
    assert "AsyncHyperBandScheduler has no use for _old_rungs, so" in caplog.text


def test_an_old_pyarrows_filesystem_loads():
    old = b"\x80\x04\x8c\x0bpyarrow._fs\x8c\x1cLocalFileSystem._reconstruct\x93}\x8c\x08use_mmap\x89s\x85R."
    assert isinstance(pickle.loads(for_this_pyarrow(old)), pyarrow.fs.LocalFileSystem)


@pytest.mark.parametrize("file", ["module_state.pt", "module_state.pkl"])
def test_weights_that_were_passed_over_are_found(tmp_path, file):
    module = tmp_path / "learner_group/learner/rl_module/p"
    module.mkdir(parents=True)
    same = np.array([1.0, np.nan])
    (module / file).write_bytes(pickle.dumps({"same": same, "stale": np.ones(2), "renamed": same}))
    held = {"p": {"same": same, "stale": np.zeros(2), "new": same}}
    config = types.SimpleNamespace(framework_str="torch")

    found = unrestored_weights(types.SimpleNamespace(get_weights=lambda: held, config=config), tmp_path)

    assert list(found) == ["p/stale", "p/renamed", "p/new"]
