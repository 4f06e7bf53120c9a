"""What W&B shows after a resume: its real client and Ray's logging loop, against a stand-in server."""

import queue

import pytest

from tests import wandb_server
from tests.listening import Attempt
from tests.synthetic import point, row

pytestmark = pytest.mark.trackers


@pytest.fixture
def server(tmp_path, monkeypatch):
    import wandb

    with wandb_server.serving() as server:
        settings = {"BASE_URL": f"http://127.0.0.1:{server.server_port}", "API_KEY": "0" * 40}
        settings |= {"ERROR_REPORTING": "false", "INIT_TIMEOUT": "5", "START_METHOD": "thread"}
        for name, value in settings.items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.chdir(tmp_path)
        yield server
        wandb.teardown()


@pytest.fixture
def attempt(server, tmp_path):
    """Return a function that runs an attempt whose trial reports these values, by iteration."""
    import wandb
    from ray.air.integrations.wandb import WandbLoggerCallback

    class InThisProcess(WandbLoggerCallback):
        """Its actor works the queue off when the trial ends."""

        def _start_logging_actor(self, trial, exclude_results, **options):
            items = self._trial_queues[trial] = queue.Queue()
            actor = self._logger_actor_cls(tmp_path, items, exclude_results, [], **options)
            self._trial_logging_actors[trial] = actor

        def _cleanup_logging_actors(self, **options):
            while self._trial_logging_actors:
                self._trial_logging_actors.popitem()[1].run()
            wandb.teardown()

    def run(values, facts=(), rolled_back_to=None, is_interrupted=False):
        callback = InThisProcess(project="sweep", group="exp")
        attempt = Attempt(tmp_path / "exp", callback, facts).go_on()
        if rolled_back_to is not None:
            known = attempt.experiment.trials["a"]
            known.go_back(known.point_numbered(rolled_back_to), seed="")
            known.branch = 0  # as after a kill, and not a rewind
        attempt.tell("start")
        for iteration, value in values.items():
            attempt.tell("result", result={"training_iteration": iteration, "value": value})
        if is_interrupted:
            attempt.called[0].on_experiment_end(trials=[])
        else:
            attempt.tell("complete")

    return run


def journal(values, checkpoint=1):
    rows = [row("a", iteration, value=value) for iteration, value in values.items()]
    return [point("a"), *rows[:checkpoint], point("a", step=checkpoint), *rows[checkpoint:]]


def shown(server):
    """The values of each run that is not marked as abandoned."""
    runs = {name: run for name, run in server.runs.items() if "tune_resume/abandoned" not in run.summary}
    return {name: [line["value"] for line in run.history] for name, run in runs.items()}


FIRST = {1: 10, 2: 20, 3: 30}


@pytest.mark.parametrize(
    ("journaled", "again", "expected"),
    [
        (FIRST, {2: 20, 3: 30, 4: 40}, {"a": [10, 20, 30, 40]}),
        (FIRST, {2: 2, 3: 30, 4: 40}, {"a-attempt-2": [10, 2, 30, 40]}),
        ({1: 10}, {2: 20, 3: 3}, {"a-attempt-2": [10, 20, 3]}),
        (FIRST, {2: 20}, {"a-attempt-2": [10, 20]}),
    ],
    ids=["the same", "a step differs", "a step that the journal lacks differs", "it ends earlier"],
)
def test_a_trial_keeps_its_run_only_while_that_has_its_results(journaled, again, expected, server, attempt):
    attempt(FIRST)
    attempt(again, journal(journaled), rolled_back_to=1)
    assert shown(server) == expected
    assert [line["value"] for line in server.runs["a"].history][:3] == [10, 20, 30]


def test_a_trial_that_is_interrupted_again_keeps_its_run(server, attempt):
    attempt(FIRST)
    attempt({2: 20}, journal(FIRST), rolled_back_to=1, is_interrupted=True)
    assert shown(server) == {"a": [10, 20, 30]}


def test_later_attempts_go_on_in_the_new_run(server, attempt):
    attempt(FIRST)
    attempt({2: 2, 3: 30}, journal(FIRST), rolled_back_to=1)
    attempt({4: 40}, [row("a", 2, value=2)])
    assert shown(server) == {"a-attempt-2": [10, 2, 30, 40]}


def test_a_deleted_run_is_made_again_with_its_history_each_time(server, attempt):
    attempt(FIRST)
    for name, facts in (("a-attempt-2", journal(FIRST)), ("a-attempt-3", ())):
        server.deleted.update(server.runs)
        server.runs.clear()
        attempt({4: 40}, facts)
        assert shown(server) == {name: [10, 20, 30, 40]}


def test_a_run_that_was_deleted_before_its_first_result_is_made_again(server, attempt):
    attempt({})
    server.deleted.update(server.runs)
    server.runs.clear()
    attempt({1: 10}, [point("a")])
    assert shown(server) == {"a-attempt-2": [10]}


def test_a_trial_that_had_not_started_gets_the_run_with_its_id(server, attempt, tmp_path):
    from ray.tune import Callback

    Attempt(tmp_path / "exp", Callback(), [point("a")])
    attempt({1: 10})
    assert shown(server) == {"a": [10]}
