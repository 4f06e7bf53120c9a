"""Object stores, custom filesystems, outages, and one script for every requeue."""

import pytest

from tests import s3, stores
from tests.counting import contents, expected, history, hold, kill_at, launch, resume, steps, trial_folders
from tests.lab import PROJECTS

PROGRAMS = PROJECTS / "storage"


@pytest.mark.slow
def test_a_killed_experiment_on_s3_resumes_from_its_uri(lab):
    with s3.bucket() as bucket:
        lab.env |= {**bucket.env, "RESULTS": bucket.uri("runs"), "EXP": bucket.uri("runs/exp")}
        marker = hold(lab, 6)
        job = launch(lab, PROGRAMS / "every_other_step.py")
        kill_at(lab, job, marker, trials=2)
        lab.delete_project()
        results = resume(lab).answer
        copy = bucket.download("runs/exp", lab.root / "copy")

    assert [result["value"] for result in results] == [expected(1, 8), expected(2, 8)]
    assert sorted(steps(lab, 1)) == sorted([*range(1, 9), 5, 6])
    assert [history(folder) for folder in trial_folders(copy)] == [list(range(1, 9))] * 2
    assert len(list(copy.glob("tune_resume/*/journal/000002-*"))) == 1
    assert not any(b"s3-secret" in data for data in contents(copy / "tune_resume").values())


@pytest.mark.slow
@pytest.mark.promise
def test_repairs_on_s3_copy_read_and_delete_nothing_of_a_stale_checkpoint(lab):
    with s3.bucket() as bucket:
        stores.use_store(lab, "S3FileSystem", bucket.options)
        stores.kill_with_a_stale_checkpoint(lab)
        before = stores.copy_of(lab, bucket.filesystem, "before")
        bucket.requests.clear()
        job = stores.resume_and_rewind(lab)
        requests = bucket.calls()
        stores.assert_nothing_is_mixed_or_lost(lab, job, before, bucket.filesystem)

    stale = [(method, path) for method, path in requests if "checkpoint_000002/" in path]
    assert stale == [("PUT", f"/{lab.env['EXP']}/trial/checkpoint_000002/{stores.MARK}")]
    assert not [path for _, path in requests if "/replaced/" in path and "checkpoint_" in path]


@pytest.mark.slow
def test_a_launch_into_a_used_folder_on_s3_numbers_its_checkpoints_after_the_earlier_ones(shared_lab):
    with s3.bucket() as bucket:
        stores.use_store(shared_lab, "S3FileSystem", bucket.options)
        job = launch(shared_lab, stores.PROGRAM, "launch", "launch").finish()
        copy = stores.copy_of(shared_lab, bucket.filesystem, "copy")

    assert [outcome["kept"] for outcome in job.answer] == [[*range(6)], [*range(6, 12)]]
    assert stores.marked(copy / "trial") == [*range(6)] and history(copy / "trial") == [1, 2, 3, 4, 5, 6]


@pytest.mark.every_ray
@pytest.mark.slow
def test_one_script_launches_resumes_and_then_only_returns_the_results(lab):
    marker = hold(lab, 4)
    kill_at(lab, launch(lab, PROGRAMS / "requeued.py", 1), marker, trials=2)

    refused = launch(lab, PROGRAMS / "requeued.py", 3).finish(expect=1)
    job = launch(lab, PROGRAMS / "requeued.py", 1).finish()

    assert [result["value"] for result in job.answer] == [expected(1, 6), expected(2, 6)]
    assert "param_space[scale]: 1 -> 3" in refused.output
    assert "needs the experiment to have a name" in job.output
    assert f"again: {expected(2, 6)}" in job.output
    assert sorted(steps(lab, 2)) == [1, 2, 3, 4, 4, 5, 6]


@pytest.mark.slow
def test_an_outage_of_the_record_stops_nothing_and_keeps_the_last_journaled_checkpoint(lab):
    first, second = hold(lab, 3), hold(lab, 7)
    job = launch(lab, PROGRAMS / "nine_steps.py")
    job.wait_until(lambda: 3 in steps(lab))
    journal = lab.experiment / "tune_resume/experiment-1/journal"
    journal.rename(away := lab.root / "away")
    journal.touch()  # a file in the folder's place fails every write
    first.unlink()
    job.wait_until(lambda: 7 in steps(lab))
    assert "Training goes on and the write is retried" in job.output
    assert any(lab.experiment.glob("*/checkpoint_000001"))

    journal.unlink()
    away.rename(journal)
    job.wait_until(lambda: "is writable again" in job.output)
    kill_at(lab, job, second)

    assert resume(lab).answer[0]["value"] == expected(1, 9)
    assert sorted(steps(lab)) == sorted([*range(1, 10), 7])
