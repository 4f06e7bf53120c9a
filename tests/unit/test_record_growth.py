"""A record stays readable when a release adds fields or events, and `doctor` refuses what a resume does."""

import dataclasses
import json

import pytest

from tests.synthetic import ended, point, row, run, write
from tune_resume import DamagedRecord, IncompatibleRecord, ResumeError, safe_restore
from tune_resume._experiment.reading import read_experiment
from tune_resume._record import events
from tune_resume._record.attempt import Attempt
from tune_resume._record.folder import Folder

POINT = events.Point(1, "tag", "config", "a/checkpoint_000000", {"state": 7}, 0, 1, 1, {"loss": 2}, True)


def test_a_new_field_of_an_attempt_gets_its_default_in_old_records():
    @dataclasses.dataclass(frozen=True)
    class Later(Attempt):
        reseeded: bool = True

    stored = Attempt.of(number=3, trainable="train")
    assert vars(Later.from_json(stored.to_json())) == vars(stored) | {"reseeded": True}


def test_an_old_attempt_gets_its_iteration_limit_from_the_description_of_its_rule():
    stored = json.loads(Attempt.of(stop="{'loss': 1, 'training_iteration': 7}").to_json())
    del stored["stop_limits"]
    assert Attempt.from_json(json.dumps(stored).encode()).run.iteration_limit == 7


def test_fields_and_options_of_a_later_release_are_ignored_and_missing_options_have_defaults():
    stored = json.loads(Attempt().to_json()) | {"reseeded": True, "options": {"metrics": "off", "later": 1}}
    attempt = Attempt.from_json(json.dumps(stored).encode())
    assert attempt.options == Attempt().options | {"metrics": "off"}


@pytest.mark.parametrize("fault", [{"parts": None}, {"number": "1"}, {"places": []}])
def test_a_lost_or_mistyped_field_is_still_damage(fault):
    stored = {
        name: value for name, value in (json.loads(Attempt().to_json()) | fault).items() if value is not None
    }
    assert Attempt.from_json(json.dumps(stored).encode()) is None


def test_events_and_fields_of_a_later_release_are_ignored(tmp_path):
    start = point("a")
    start["point"]["later"] = 1
    write(tmp_path, [start, {"type": "fork", "of": "b"}, row("a", 1) | {"later": 1}, ended("a")])
    [trial] = read_experiment(Folder.at(tmp_path)).in_order()
    assert (trial.iteration, trial.has_finished) == (1, True)


@pytest.mark.parametrize(
    "event",
    [
        events.PointReached("a", "name", "folder", 0, POINT, {}, 0, "", {}),
        events.ResultReported("a", 0, {"loss": 1}, False, exact=""),
        events.StatusChanged("a", "ERROR"),
        events.LogsWritten("a", None),
        events.TrialFailed("a", "time", "text"),
        events.TrialRewound("a", POINT),
        events.TrialRealigned("a", 0),
        events.SnapshotSaved("name", "digest"),
        events.SearchClosed(None),
        events.NoteTaken("text"),
    ],
    ids=lambda event: event.type,
)
def test_an_event_comes_back_from_json(event):
    assert events.from_json(json.loads(json.dumps([events.to_json(event)]))) == [event]


@pytest.mark.parametrize(
    ("attempt", "error", "count"),
    [
        ({"unrecorded": {"param_space": "it holds a Ray dataset"}}, ResumeError, 1),
        ({"parts": {"stop": "0" * 64}, "unrecorded": {"trainable": "it is odd"}}, DamagedRecord, 2),
        ({"python": "2.7.18", "parts": {"stop": "0" * 64}, "sources": ["1" * 64]}, IncompatibleRecord, 3),
    ],
)
def test_doctor_and_safe_restore_name_the_same_problems(tmp_path, attempt, error, count):
    write(tmp_path, [point("a")], **attempt)
    found = json.loads(run("doctor", tmp_path, "--json", expect=1))["findings"]
    with pytest.raises(error) as refusal:
        safe_restore(tmp_path)
    assert list(refusal.value.problems) == [f["text"] for f in found if f["level"] == "problem"]
    assert (type(refusal.value), len(refusal.value.problems)) == (error, count)
