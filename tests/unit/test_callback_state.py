"""A callback's state across attempts, and the keys that stay out of the record."""

import random

import pytest
from ray import tune

from tests.listening import Attempt
from tests.synthetic import failed, point, row, write
from tune_resume._experiment.summary import read_journal
from tune_resume._ray.trials import Checkpoint
from tune_resume._record.folder import Folder
from tune_resume._record.record import Record


class Diary(tune.Callback):
    def setup(self, **info):
        self.events = {}

    def on_trial_start(self, trial, **info):
        self.events.setdefault(trial, []).append("start")

    def on_trial_result(self, trial, result, **info):
        self.events[trial].append(result["value"])

    def get_state(self):
        return {"events": self.events}

    def set_state(self, state):
        self.events = state["events"]

    def by_id(self):
        return {trial.trial_id: events for trial, events in self.events.items()}


@pytest.mark.parametrize("seed", range(10))
def test_however_often_steps_are_rolled_back_a_callback_hears_of_each_once(tmp_path, seed):
    draw, committed = random.Random(seed), {"a": 0, "b": 0}
    while True:
        attempt = Attempt(tmp_path, diary := Diary(), ids="ab").go_on()
        at = {trial: draw.randint(max(last - 3, 0), last) for trial, last in committed.items()}
        for trial in draw.choices("ab", k=draw.randint(0, 16)):
            if attempt.trials[trial].status != "RUNNING":
                attempt.tell("start", trial)
            if at[trial] < 6:
                at[trial] += 1
                attempt.report(at[trial], trial_id=trial)
        if at == {"a": 6, "b": 6} and len(diary.events) == 2:
            break
        if draw.random() < 0.8:  # or the kill comes first
            attempt.commit()
            committed = {trial: max(committed[trial], at[trial]) for trial in at}
    assert diary.by_id() == dict.fromkeys("ab", ["start", 10, 20, 30, 40, 50, 60])  # noqa: RUF024


def heard_two_steps(path):
    first = Attempt(path, Diary())
    first.tell("start")
    first.report(1, 2)
    first.commit()
    return first


def test_a_repeated_step_with_other_values_is_named(tmp_path, caplog):
    heard_two_steps(tmp_path)
    again = Attempt(tmp_path, diary := Diary(), [point("a"), row("a", 1, value=10), row("a", 2, value=20)])
    again.go_on().tell("start")
    again.report(1)
    assert not caplog.messages
    again.report(2, 3, factor=11)
    assert diary.by_id() == {"a": ["start", 10, 20, 33]}
    assert "Diary keeps the first values" in caplog.text
    assert "value at iteration 2 was 20 and is now 22" in caplog.text


def test_a_paused_trial_starts_again_as_it_would_have(tmp_path):
    first = heard_two_steps(tmp_path)
    first.trials["a"].status = "PAUSED"
    first.commit()
    Attempt(tmp_path, diary := Diary()).go_on().tell("start")
    assert diary.by_id() == {"a": ["start", 10, 20, "start"]}


def test_a_finished_trial_that_goes_on_repeats_no_step(tmp_path):
    first = heard_two_steps(tmp_path)
    first.tell("complete")
    first.commit()
    again = Attempt(tmp_path, diary := Diary()).go_on()
    again.tell("start")
    again.report(2, 3)
    assert diary.by_id() == {"a": ["start", 10, 20, "start", 30]}


def test_checkpoints_in_a_state_move_with_their_experiment_and_others_stay(tmp_path):
    first = Attempt(tmp_path / "old", diary := Diary())
    diary.events = {"own": Checkpoint(f"{tmp_path}/old/a/checkpoint_0"), "other": Checkpoint("/models/a/b")}
    first.commit()
    Attempt((tmp_path / "old").rename(tmp_path / "new"), diary := Diary()).go_on()
    assert [each.path for each in diary.events.values()] == [f"{tmp_path}/new/a/checkpoint_0", "/models/a/b"]


def test_a_replaced_callback_does_not_get_the_old_state_later_either(tmp_path):
    heard_two_steps(tmp_path)
    Attempt(tmp_path, tune.Callback()).go_on(with_states=False).commit()
    Attempt(tmp_path, diary := Diary()).go_on()
    assert diary.events == {}


def test_a_damaged_state_gives_way_to_the_one_before_with_a_warning(tmp_path, caplog):
    heard_two_steps(tmp_path)
    second = Attempt(tmp_path, Diary()).go_on()
    second.report(3)
    second.commit()
    max(tmp_path.rglob("*-callbacks.pkl")).write_bytes(b"torn")
    Attempt(tmp_path, diary := Diary()).go_on()
    assert diary.by_id() == {"a": ["start", 10, 20]}
    assert "are damaged" in caplog.text


def test_callbacks_without_state_are_called_as_they_are_and_cost_no_file(tmp_path):
    attempt = Attempt(tmp_path, plain := tune.Callback())
    assert attempt.called == [plain]
    assert attempt.states.snapshot() is None


@pytest.mark.parametrize(("back_to", "has_failed", "branch"), [(0, True, 1), (1, True, 0), (0, False, 0)])
def test_only_a_restart_on_purpose_begins_a_new_run(tmp_path, back_to, has_failed, branch):
    rewind = {"type": "rewind", "trial": "a", "point": point("a", step=back_to)["point"]}
    write(tmp_path, [point("a"), row("a", 1), point("a", step=1), *failed("a", "boom") * has_failed, rewind])
    assert read_journal(Record.read(Folder.at(tmp_path))).trials["a"].branch == branch
