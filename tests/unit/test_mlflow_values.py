"""What MLflow shows after a resume, against a real store."""

import math
import time

import pytest

from tests.listening import Attempt
from tests.synthetic import ended, point, row
from tune_resume._integrations.mlflow.store import point_at_stores, stores_of

pytestmark = pytest.mark.trackers


def kept(*steps):
    """The journal of a trial that keeps these steps."""
    return [point("a"), *(row("a", step, value=10 * step) for step in steps)]


@pytest.fixture(scope="module", params=["sqlite:///{}/mlflow.db", "file://{}/mlruns"], ids=["sql", "files"])
def uri(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        patch.chdir(folder := tmp_path_factory.mktemp("mlflow"))
        yield request.param.format(folder)


class Tracked:
    """An experiment with one trial, and its runs."""

    def __init__(self, uri, path):
        from mlflow import MlflowClient

        self.uri = uri
        self.path = path
        self.client = MlflowClient(uri)

    def attempt(self, facts=(), start=True):
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        attempt = Attempt(self.path, MLflowLoggerCallback(self.uri, experiment_name=self.path.name), facts)
        if start:
            attempt.go_on().tell("start")
        return attempt

    @property
    def experiment_id(self):
        return self.client.get_experiment_by_name(self.path.name).experiment_id

    @property
    def runs(self):
        return self.client.search_runs([self.experiment_id])

    def shown(self, name="train_a"):
        """A run's status, the value in MLflow's tables, and the newest value of each step."""
        [run] = [run for run in self.runs if run.info.run_name == name]
        points = sorted(self.client.get_metric_history(run.info.run_id, "value"), key=lambda p: p.timestamp)
        return run.info.status, run.data.metrics["value"], {point.step: point.value for point in points}


@pytest.fixture
def tracked(uri, tmp_path):
    return Tracked(uri, tmp_path)


@pytest.mark.parametrize("clock_ahead_s", [0, 3600])
def test_a_step_that_comes_out_otherwise_shows_its_new_value(tracked, clock_ahead_s, monkeypatch):
    now = time.time
    with monkeypatch.context() as other_machine:
        other_machine.setattr(time, "time", lambda: now() + clock_ahead_s)
        tracked.attempt().report(1, 2, 3)
    again = tracked.attempt(kept(1))
    again.report(2, 3, factor=1)
    again.tell("complete")
    assert tracked.shown() == ("FINISHED", 3, {1: 10, 2: 2, 3: 3})
    assert len(tracked.runs) == 1


def test_a_step_that_comes_out_the_same_is_not_logged_again(tracked):
    tracked.attempt().report(1, 2, factor=math.nan)
    tracked.attempt([point("a")]).report(1, 2, factor=math.nan)
    assert len(tracked.client.get_metric_history(tracked.runs[0].info.run_id, "value")) == 2


@pytest.mark.parametrize(("end", "status"), [("complete", "FINISHED"), ("error", "FAILED")])
def test_a_trial_that_ends_before_its_abandoned_steps_gets_a_new_run(tracked, end, status):
    tracked.attempt().report(1, 2, 3, 4)
    again = tracked.attempt(kept(1))
    again.report(2, factor=1)
    again.tell(end)
    assert tracked.shown() == (status, 2, {1: 10, 2: 2})
    assert tracked.shown("train_a (abandoned)")[:2] == ("KILLED", 40)


def test_a_trial_that_passes_an_abandoned_step_by_gets_a_new_run_at_once_and_keeps_it(tracked):
    tracked.attempt().report(1, 2, 4)
    tracked.attempt(kept(1)).report(3, 5, factor=1)
    assert tracked.shown() == ("RUNNING", 5, {1: 10, 3: 3, 5: 5})
    tracked.attempt().report(3, 5, 6, factor=1)
    assert tracked.shown() == ("RUNNING", 6, {1: 10, 3: 3, 5: 5, 6: 6})
    assert len(tracked.runs) == 2


def test_a_metric_that_a_repeated_step_lacks_is_not_shown(tracked):
    first = tracked.attempt()
    first.tell("result", result={"training_iteration": 1, "value": 10, "test": {"loss": 1}})
    first.tell("result", result={"training_iteration": 2, "value": 20, "test": {"loss": 9}})
    tracked.attempt([point("a"), row("a", 1, value=10, test={"loss": 1})]).report(2)
    [run] = [run for run in tracked.runs if run.info.status == "RUNNING"]
    assert run.data.metrics == {"training_iteration": 2, "value": 20, "test/loss": 1}


def test_a_trial_that_is_interrupted_again_keeps_its_run(tracked):
    tracked.attempt().report(1, 2, 3)
    again = tracked.attempt(kept(1))
    again.report(2)
    again.called[0].on_experiment_end(trials=[])
    assert [run.info.status for run in tracked.runs] == ["KILLED"]


def test_a_subclass_with_a_state_shows_the_new_values_and_counts_each_step_once(tracked):
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    class Counting(MLflowLoggerCallback):
        results = 0

        def log_trial_result(self, *args):
            self.results += 1
            super().log_trial_result(*args)

        def get_state(self):
            return {"results": self.results}

        def set_state(self, state):
            self.results = state["results"]

    first = Attempt(tracked.path, Counting(tracked.uri, experiment_name=tracked.path.name), kept(1))
    first.tell("start")
    first.report(1, 2, 3)
    first.commit()
    callback = Counting(tracked.uri, experiment_name=tracked.path.name)
    again = Attempt(tracked.path, callback, kept(1)).go_on()
    again.tell("start")
    again.report(2, 4, factor=1)
    assert tracked.shown() == ("RUNNING", 4, {1: 10, 2: 2, 4: 4})
    assert callback.results == 4


@pytest.mark.parametrize("deleted", ["run", "experiment"])
@pytest.mark.parametrize("has_ended", [False, True])
def test_what_was_deleted_is_made_again_with_its_history(tracked, deleted, has_ended):
    tracked.attempt().report(1, 2)
    if deleted == "run":
        tracked.client.delete_run(tracked.runs[0].info.run_id)
    else:
        tracked.client.delete_experiment(tracked.experiment_id)
    if has_ended:
        again = tracked.attempt([*kept(1, 2, 3), ended("a")], start=False)
        again.trials["a"].status = "TERMINATED"
        again.go_on()
    else:
        again = tracked.attempt(kept(1, 2))
        again.report(3)
        again.tell("complete")
    assert tracked.shown() == ("FINISHED", 30, {1: 10, 2: 20, 3: 30})


@pytest.fixture
def callback_in(tmp_path, monkeypatch):
    """Return a function that makes a callback in a folder, as a new process would."""
    import mlflow
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    def make(folder, given, variable=None):
        (tmp_path / folder).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / folder)
        mlflow.set_tracking_uri(None)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", variable or "")
        return MLflowLoggerCallback(given)

    return make


@pytest.mark.parametrize(
    ("given", "at_launch", "at_resume", "expected"),
    [
        ("runs", None, None, "file://{}/runs"),
        ("file:./runs", None, None, "file://{}/runs"),
        ("sqlite:///runs?timeout=9", None, None, "sqlite:///{}/runs?timeout=9"),
        (None, None, None, "sqlite:///{}/mlflow.db"),
        (None, "sqlite:///runs", "sqlite:///runs", "sqlite:///{}/runs"),
        (None, "./runs", None, "file://{}/runs"),
        (None, "http://127.0.0.1:1", None, "http://127.0.0.1:1"),
        (None, "http://127.0.0.1:1", "http://127.0.0.1:2", None),  # the user has chosen another
        ("sqlite:///on-another-machine.db", None, None, "sqlite:///on-another-machine.db"),
    ],
)
def test_a_uri_means_the_store_of_the_launch(given, at_launch, at_resume, expected, callback_in, tmp_path):
    stores = stores_of([callback_in("launch", given, at_launch)])
    (tmp_path / "launch/runs").touch()
    (tmp_path / "launch/mlflow.db").touch()
    callback = callback_in("elsewhere", given, at_resume)
    point_at_stores([callback], stores)
    assert callback.tracking_uri == (expected and expected.format(tmp_path / "launch"))


@pytest.mark.parametrize("part", ["me:secret@127.0.0.1/runs", "127.0.0.1/runs?password=secret"])
def test_an_address_that_may_hold_a_password_is_not_recorded(part, callback_in):
    assert stores_of([callback_in("launch", None, f"postgresql://{part}")]) == {}
