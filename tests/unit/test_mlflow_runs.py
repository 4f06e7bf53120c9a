"""Kills at places that a real one rarely hits, against a real MLflow store."""

import pickle

import pytest

from tests.listening import Attempt, new_trial
from tests.synthetic import point, row, write
from tune_resume import ResumeError
from tune_resume._integrations.callbacks.keys import give_keys_back, keys_of

pytestmark = pytest.mark.trackers


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.chdir(folder := tmp_path_factory.mktemp("mlflow"))
        yield f"sqlite:///{folder}/mlflow.db"


@pytest.fixture
def client(uri):
    from mlflow import MlflowClient

    return MlflowClient(uri)


@pytest.fixture
def new_callback(uri, tmp_path):
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    return lambda: MLflowLoggerCallback(uri, experiment_name=tmp_path.name)


@pytest.fixture
def runs(client, tmp_path):
    def read(key="value"):
        found = client.search_runs([client.get_experiment_by_name(tmp_path.name).experiment_id])
        steps = (sorted(p.step for p in client.get_metric_history(run.info.run_id, key)) for run in found)
        return sorted(
            (run.info.run_name, run.info.status, own) for run, own in zip(found, steps, strict=True)
        )

    return read


def test_a_result_that_was_half_logged_is_completed(tmp_path, new_callback, runs):
    first = Attempt(tmp_path, new_callback())
    first.tell("start")
    first.report(1)
    first.tell("result", result={"training_iteration": 2})
    again = Attempt(tmp_path, new_callback()).go_on()
    again.tell("start")
    again.report(1, 2, 3)
    again.tell("complete")
    assert runs() == runs("training_iteration") == [("train_a", "FINISHED", [1, 2, 3])]


def test_steps_that_only_the_journal_has_are_logged(tmp_path, new_callback, runs):
    first = Attempt(tmp_path, new_callback())
    first.tell("start")
    first.report(1)
    facts = [point("a"), *(row("a", step, value=10 * step) for step in (1, 2, 3))]
    Attempt(tmp_path, new_callback(), facts).go_on().tell("start")
    assert runs() == [("train_a", "RUNNING", [1, 2, 3])]


def test_no_run_stays_open_and_another_experiments_is_left_alone(tmp_path, new_callback, runs):
    first = Attempt(tmp_path / "exp", new_callback(), ids="abcd")
    for trial in "abcd":
        first.tell("start", trial)
    Attempt(tmp_path / "other", new_callback(), ids="z", uid="other").tell("start", "z")
    again = Attempt(tmp_path / "exp", new_callback(), map(point, "abde"), ids="abde")  # it never knew c
    again.trials["a"].status = "ERROR"
    again.go_on().tell("complete", "b")  # skipped, as is e, which never had a run
    again.tell("complete", "e")
    again.tell("start", "d")
    again.called[0].on_experiment_end(trials=[])
    assert [status for _, status, _ in runs()] == ["FAILED", "FINISHED", "KILLED", "KILLED", "RUNNING"]


def test_the_run_of_an_experiment_that_an_older_release_recorded_is_found(tmp_path, new_callback, runs):
    (plain := new_callback()).setup()
    plain.log_trial_start(trial := new_trial("a"))
    plain.log_trial_result(0, trial, {"training_iteration": 1, "value": 10})
    write(tmp_path, [])
    for last in (2, 3):
        again = Attempt(tmp_path, new_callback()).go_on()
        again.tell("start")
        again.report(*range(1, last + 1))
    assert runs() == [("train_a", "RUNNING", [1, 2, 3])]


def test_an_earlier_step_is_logged_once_the_trial_has_caught_up(tmp_path, new_callback, runs):
    for steps in ((1, 2), (2, 3, 2)):  # PBT takes it back to another trial's checkpoint
        attempt = Attempt(tmp_path, new_callback()).go_on()
        attempt.tell("start")
        attempt.report(*steps)
    assert runs() == [("train_a", "RUNNING", [1, 2, 2, 3])]


def test_a_run_that_is_not_found_is_named(tmp_path, new_callback, caplog):
    Attempt(tmp_path, new_callback())
    Attempt(tmp_path, new_callback(), [point("a"), row("a", 1, value=10)]).go_on().tell("start")
    assert "MLflow has no earlier run of trial train_a" in caplog.text


def test_a_subclass_with_tags_and_metrics_of_its_own_has_one_run(tmp_path, uri, runs):
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    class Own(MLflowLoggerCallback):
        def log_trial_start(self, trial):
            self.tags = {"owner": "me"}
            super().log_trial_start(trial)
            self.mlflow_util.log_metrics(None, {"starts": 1}, self._trial_runs[trial])

    for _ in range(2):
        Attempt(tmp_path, Own(uri, experiment_name=tmp_path.name)).go_on().tell("start")
    assert runs("starts") == [("train_a", "RUNNING", [0, 0])]


@pytest.mark.parametrize(
    "part", ["me:secret@127.0.0.1/a", "me:p#a/s[s@127.0.0.1/a", "127.0.0.1/a?password=b"]
)
def test_an_address_with_a_password_must_come_from_the_environment(monkeypatch, part):
    from ray import cloudpickle
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    address = f"postgresql://{part}"
    given = [MLflowLoggerCallback(address, registry_uri="sqlite:///models.db")]
    assert keys_of(given) == {address: "MLFLOW_TRACKING_URI"}
    asterisks = b"*" * len(address)  # as a record of format 2 has it
    [recorded] = pickle.loads(cloudpickle.dumps(given).replace(address.encode(), asterisks))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    with pytest.raises(ResumeError, match="Set the environment variable MLFLOW_TRACKING_URI"):
        give_keys_back([recorded], {})
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    give_keys_back([recorded], {})
    assert (recorded.tracking_uri, recorded.registry_uri) == (address, "sqlite:///models.db")
