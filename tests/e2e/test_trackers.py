"""MLflow, on its SQLite store, and W&B's client, offline and against a stand-in for its server."""

import json
import signal
import struct

import pytest

from tests import counting, wandb_server
from tests.lab import PROJECTS, Lab

pytestmark = pytest.mark.trackers

TRACKED = PROJECTS / "trackers/tracked.py"
KEY = "0123456789abcdef0123456789abcdef01234567"
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false", "DO_NOT_TRACK": "true"}


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    for name, value in QUIET.items():
        monkeypatch.setenv(name, value)


def curve(x, steps=range(1, 10)):
    return [(step, counting.expected(x, step)) for step in steps]


def mlflow_runs(lab):
    """Each run's x, status and curve, and its tags, in the order in which they were made."""
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{lab.root}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id], order_by=["start_time"])
    curves = [
        sorted((p.step, p.value) for p in client.get_metric_history(r.info.run_id, "value")) for r in runs
    ]
    found = [(int(r.data.params["x"]), r.info.status, points) for r, points in zip(runs, curves, strict=True)]
    return found, [run.data.tags for run in runs]


def offline_runs(lab):
    """The curve in the newest folder of each run, which is None unless W&B has closed it."""
    from wandb.proto.wandb_internal_pb2 import Record

    curves = {}
    for file in sorted(lab.root.glob("wandb/offline-run-*/*.wandb")):
        records = [Record.FromString(data) for data in log_records(file.read_bytes())]
        items = (record.history.item for record in records if record.HasField("history"))
        rows = [
            {item.key or item.nested_key[0]: json.loads(item.value_json) for item in row} for row in items
        ]
        is_closed = any(record.HasField("exit") for record in records)
        curves[file.stem.removeprefix("run-")] = (
            [(r["_step"], r["value"]) for r in rows] if is_closed else None
        )
    return curves


def log_records(data):
    """The records of a LevelDB log: each piece has a checksum, a length and a kind, in blocks of 32 KiB."""
    at, record = 7, b""
    while at + 7 <= len(data):
        if (left := 32768 - at % 32768) < 7:
            at += left
            continue
        size, kind = struct.unpack_from("<HB", data, at + 4)
        record, at = record + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4) and at <= len(data):
            yield record
            record = b""


def holders_of_the_key(lab):
    files = counting.contents(lab.experiment / "tune_resume").items()
    return [path for path, data in files if KEY.encode() in data or KEY[::-1].encode() in data]


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    """Two kills, between which the config changes and one of the two trials fails."""
    lab = Lab(tmp_path_factory.mktemp("trackers"))
    lab.env |= QUIET | {"WANDB_MODE": "offline", "XS": "12"}
    first, second = counting.hold(lab, 6), counting.hold(lab, 1, 9)
    counting.kill_at(lab, counting.launch(lab, TRACKED, "mlflow", "wandb"), first, trials=2)
    lab.delete_project()
    (lab.root / "fail-2-8").touch()
    job = counting.start_resume(lab, "config={'label': 'new'}")
    job.wait_until(lambda: "boom at 8" in job.output and 8 in counting.steps(lab, 1))
    job.wait_until(lambda: any(b'"ERROR"' in f.read_bytes() for f in lab.experiment.rglob("*.log")))
    counting.kill_at(lab, job, second)
    counting.resume(lab)
    yield lab
    lab.close()


def test_each_trial_has_one_mlflow_run_with_each_step_once_and_its_status(resumed):
    lab = resumed
    runs, tags = mlflow_runs(lab)
    assert sorted(runs) == [(1, "FINISHED", curve(1)), (2, "FAILED", curve(2, range(1, 8)))]
    changed = [{name: text for name, text in each.items() if ".changed." in name} for each in tags]
    assert changed == [{"tune_resume.changed.label": "new"}] * 2


def test_the_newest_folder_of_each_wandb_run_has_every_step(resumed):
    lab = resumed
    assert sorted(offline_runs(lab).values()) == [curve(1), curve(2, range(1, 8))]


def test_no_key_is_in_the_record(resumed):
    lab = resumed
    assert KEY.encode() in (lab.experiment / "tuner.pkl").read_bytes()
    assert holders_of_the_key(lab) == []
    assert "left out 1 (1 as secret or private)" in lab.jobs[0].output


def test_a_failed_trial_goes_on_in_its_run_and_a_rewind_and_a_fork_get_their_own(resumed):
    lab = resumed
    (lab.root / "fail-2-8").unlink()
    [trial] = [id_ for id_, points in offline_runs(lab).items() if points == curve(1)]
    counting.elsewhere(
        lab,
        f"""
        start()
        safe_restore(fork(EXP, RESULTS / "fork", trial={trial!r}, checkpoint=6)).fit()
        safe_restore(EXP, resume_errored=True, trial={trial!r}, checkpoint=3).fit()
        """,
    )
    runs, _ = mlflow_runs(lab)
    assert sorted(runs[:2]) == [(1, "FINISHED", curve(1)), (2, "FINISHED", curve(2))]
    assert runs[2:] == [(1, "FINISHED", curve(1))] * 2
    assert sorted(offline_runs(lab).values()) == [*[curve(1)] * 3, curve(2)]


def test_an_online_wandb_run_gets_each_step_once_with_the_key_of_the_script_or_the_environment(lab):
    with wandb_server.serving() as server:
        lab.env |= {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", "XS": "1"}
        first, second = counting.hold(lab, 3), counting.hold(lab, 9)
        job = counting.launch(lab, TRACKED, "wandb")
        job.wait_until(lambda: 3 in counting.steps(lab))
        job.signal_driver(signal.SIGUSR1)
        job.wait_until(lambda: "Stopping" in job.output)
        first.unlink()
        job.finish()
        [run] = server.runs.values()
        assert (len(run.history), run.is_complete) == (3, True)

        job = counting.launch(lab, TRACKED, "wandb")
        job.wait_until(lambda: len(run.history) > 3)
        counting.kill_at(lab, job, second)
        assert server.keys == {KEY}
        run.lines = {offset: run.lines[offset] for offset in range(4)}  # the others had not been uploaded
        job = counting.resume(lab, env={"WANDB_API_KEY": "f" * 40})

    assert list(server.runs.values()) == [run]
    assert [(row["_step"], row["value"]) for row in run.history] == curve(1)
    assert run.is_complete
    assert server.keys == {KEY, "f" * 40}
    assert "monotonically" not in job.output
    assert holders_of_the_key(lab) == []


@pytest.mark.promise
def test_both_trackers_show_result_json_after_a_change_from_another_folder(lab):
    from mlflow import MlflowClient

    with wandb_server.serving() as server:
        lab.env |= {"WANDB_BASE_URL": f"http://127.0.0.1:{server.server_port}", "XS": "1"}
        hold = counting.hold(lab, 6)
        job = counting.launch(lab, TRACKED, "mlflow", "relative", "wandb")
        job.wait_until(lambda: any(len(run.lines) >= 4 for run in list(server.runs.values())))
        counting.kill_at(lab, job, hold)
        counting.resume(lab, "config={'scale': 2}", env={"WANDB_API_KEY": KEY})

    [folder] = counting.trial_folders(lab.experiment)
    values = counting.history(folder, "value")
    assert values[2:5] == [6, 14, 24]
    abandoned, current = server.runs.values()
    assert abandoned.summary["tune_resume/abandoned"]
    assert [row["value"] for row in current.history] == values

    client = MlflowClient(f"sqlite:///{lab.project}/mlflow.db")
    [run] = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    points = sorted(client.get_metric_history(run.info.run_id, "value"), key=lambda point: point.timestamp)
    assert {point.step: point.value for point in points} == dict(enumerate(values, 1))
    assert run.info.status == "FINISHED"
    assert not (lab.empty / "mlflow.db").exists()
