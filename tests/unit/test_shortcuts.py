"""Each shortcut of a resume ends where Ray's long way does. No Ray is started."""

import gc
import pickle
import random
from types import SimpleNamespace

import numpy as np
import pytest
from ray import train, tune
from ray.tune.experiment import Trial

from tests.synthetic import point, write
from tune_resume._common import progress
from tune_resume._common.containment import Containment
from tune_resume._common.garbage import collected_rarely
from tune_resume._experiment.summary import read_journal
from tune_resume._ray import trials
from tune_resume._ray.lazy_trials import LazyTrial
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import Folder
from tune_resume._record.journal import JournalWriter
from tune_resume._record.record import Record
from tune_resume._results.metric_analysis import DUMP_EVERY, replay_results
from tune_resume._run.recorder import Recorder

pytestmark = pytest.mark.every_ray


def new_trial(**keeping):
    config = getattr(tune, "CheckpointConfig", None) or train.CheckpointConfig
    return Trial("t", trial_id="a", stub=True, config={"lr": 1}, checkpoint_config=config(**keeping))


@pytest.mark.parametrize("count", [3, DUMP_EVERY, 2 * DUMP_EVERY + 7])
def test_tunes_extremes_and_averages_come_back_from_their_last_dump(tmp_path, count):
    record, live, rng = Record.read(Folder.at(write(tmp_path, [point("a")]))), new_trial(), random.Random(0)
    record.add(Attempt(2, first_entry=2))
    journal = JournalWriter(record, 0, lambda: True)
    recorder = Recorder(record, journal, None, None, Containment())
    recorder.follow(live, read_journal(record).trials["a"])
    for step in range(1, count + 1):
        result = {"training_iteration": step, "loss": np.float32(rng.random()), "in": {"n": rng.random()}}
        live.update_last_result(result := result | ({"once": 1} if step == 2 else {}))
        recorder.reported(live, result, True)
    journal.commit()
    journal.close()
    resumed, shown = new_trial(), []
    resumed.update_last_result = lambda result: shown.append(Trial.update_last_result(resumed, result))

    replay_results(resumed, read_journal(record).trials["a"])

    for name in ("metric_analysis", "metric_n_steps", "last_result"):
        assert repr(getattr(resumed.run_metadata, name)) == repr(getattr(live.run_metadata, name))
    assert len(shown) == (count % DUMP_EVERY or DUMP_EVERY)


@pytest.mark.parametrize("num_to_keep", [None, 4])
@pytest.mark.parametrize("order", ["min", "max"])
def test_checkpoints_are_ranked_as_ray_ranks_them_one_by_one(order, num_to_keep):
    rng = random.Random(0)
    scores = [{"score": rng.choice([1, 2, 2.5, float("nan"), rng.random()])} for _ in range(60)]
    scores[40] = {}
    saved = [trials.TrainingResult(trials.Checkpoint(f"/t/{n}"), score) for n, score in enumerate(scores)]
    keeping = {
        "checkpoint_score_attribute": "score",
        "checkpoint_score_order": order,
        "num_to_keep": num_to_keep,
    }
    rays, ours = new_trial(**keeping), new_trial(**keeping)

    with trials.registering(rays, True, lambda fs, fs_path: None):
        for result in saved:
            rays.run_metadata.checkpoint_manager.register_checkpoint(result)
        trials.register_checkpoints(ours, saved)

    assert trials.tracked_checkpoints(ours) == trials.tracked_checkpoints(rays)


@pytest.mark.parametrize("look", [lambda trial: trial.config, str, pickle.dumps, Trial.get_json_state])
def test_a_dormant_trial_is_built_once_and_only_when_it_is_looked_at(look):
    built = []
    trial = LazyTrial("a", lambda: built.append(new_trial()) or built[0])
    assert (trial.trial_id, trial.is_finished(), {trial} - {trial}, built) == ("a", True, set(), [])

    look(trial)

    assert (type(trial), trial.config, trial.status, len(built)) == (Trial, {"lr": 1}, "TERMINATED", 1)
    assert vars(trial).keys() == vars(built[0]).keys()


def test_the_collectors_threshold_is_put_back_unless_the_block_has_set_one():
    before = gc.get_threshold()
    with pytest.raises(KeyError), collected_rarely(), collected_rarely():
        assert gc.get_threshold() > before
        raise KeyError
    assert (gc.get_threshold(), gc.get_freeze_count()) == (before, 0)
    with collected_rarely():
        gc.set_threshold(123)
    chosen, _ = gc.get_threshold()[0], gc.set_threshold(*before)
    assert chosen == 123


def test_only_slow_work_shows_its_progress(monkeypatch, caplog):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    assert (list(progress.counted("Quick", "abc")), caplog.messages) == (list("abc"), [])
    for _ in progress.counted("Slow", range(3000)):
        clock.now += 2**-8
    assert caplog.messages == ["Slow: 1,281 of 3,000.", "Slow: 2,562 of 3,000."]
