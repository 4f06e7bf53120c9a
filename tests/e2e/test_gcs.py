"""Google Cloud Storage, whose listings leave out the folders that no object marks."""

import pytest

from tests import gcs, stores
from tests.synthetic import run
from tune_resume import fork
from tune_resume._record.folder import Folder

pytestmark = pytest.mark.stores


@pytest.fixture(scope="module")
def bucket():
    with gcs.bucket() as bucket:
        yield bucket


@pytest.mark.promise
def test_a_killed_experiment_resumes_rewinds_and_forks(lab, bucket):
    path = stores.use_store(lab, "GcsFileSystem", bucket.options)
    stores.kill_with_a_stale_checkpoint(lab)
    before = stores.copy_of(lab, bucket.filesystem, "before")
    job = stores.resume_and_rewind(lab)
    stores.assert_nothing_is_mixed_or_lost(lab, job, before, bucket.filesystem)
    assert "Traceback" not in job.output and "Cannot " not in job.output

    experiment = Folder(bucket.filesystem, path)
    assert not [name for name in experiment.sizes() if name.endswith(".log") and "/000003-" in name]
    assert "finished" in run("status", experiment.parent)
    copy = fork(str(experiment), str(experiment.parent / "copy"), checkpoint=4)
    assert "will resume" in run("doctor", copy)
    assert "Deleted" in run("clean", experiment, "--yes")
    assert "nothing to delete" in run("clean", experiment)


def test_folders_that_nothing_marks_are_listed_and_deleted(bucket):
    folder = Folder(bucket.filesystem, "bucket/unmarked")
    for name in ("a/b/c", "a/d", "e"):
        folder.write(name, b"1")
    assert folder.names() == ["a", "e"]
    assert folder.is_folder("a/b") and not folder.exists("f") and folder.read("f") is None

    folder.move("a/d", folder / "aside")
    for _ in range(2):
        (folder / "a").delete_tree()
        folder.delete("e")
    assert folder.sizes() == {"aside/a/d": 1}
