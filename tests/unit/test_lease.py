"""One driver at a time."""

import errno
import fcntl
import json
import os
import socket
import sys
import tempfile
import threading
import time

import pyarrow.fs
import pytest

from tests.container import Container
from tests.lab import PROJECTS, wait_for
from tune_resume._code.cache import cached
from tune_resume._record import lease as module
from tune_resume._record.folder import Folder
from tune_resume._record.lease import Holder, Lease
from tune_resume.errors import ExperimentInUse


@pytest.fixture(params=["with locks", "without locks"])
def folder(request, lab):
    if request.param == "with locks":
        return Folder.at(lab.experiment)
    return Folder(pyarrow.fs.SubTreeFileSystem(str(lab.results), pyarrow.fs.LocalFileSystem()), "exp")


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(module, "BEAT_S", 0.05)
    monkeypatch.setattr(module, "EXPIRY_S", 1.0)


def beat_from_elsewhere(folder, age=0, **fields):
    holder = {"token": "x", "host": "node-7", "machine": "", "pid": 42, "started": 0, "folder": "/mnt"}
    holder |= {"beat": time.time() - age, **fields}
    folder.write("tune_resume/lease.json", json.dumps(holder).encode())


def test_a_live_holder_is_named_and_a_killed_one_delays_nothing(lab, caplog):
    job = lab.start(PROJECTS / "lease/hold.py")
    job.wait_until(lambda: "held" in job.output)
    with pytest.raises(ExperimentInUse, match=f"process {job.process.pid} on .*last sign of life"):
        Lease(Folder.at(lab.experiment))
    job.kill()
    Lease(Folder.at(lab.experiment)).release()
    assert "Waiting" not in caplog.text


def test_a_lease_is_free_again_once_released_or_abandoned(folder):
    in_use = [True]
    Lease(folder, lambda: in_use[0])
    with pytest.raises(ExperimentInUse):
        Lease(folder)
    in_use[0] = False
    Lease(folder).release()
    assert Holder.read(folder) is None


@pytest.mark.lengthy
def test_a_dead_holder_on_another_machine_is_waited_out_with_a_message(folder, short_lease, caplog):
    beat_from_elsewhere(folder)
    Lease(folder).release()
    assert "held by process 42 on node-7" in caplog.text


def test_a_long_dead_holder_on_another_machine_delays_nothing(folder, caplog):
    beat_from_elsewhere(folder, age=3600)
    Lease(folder).release()
    assert "Waiting" not in caplog.text


def test_a_live_holder_on_another_machine_is_refused(folder, caplog):
    beat_from_elsewhere(folder)

    def beat_once_it_waits():
        wait_for(lambda: "Waiting" in caplog.text)
        beat_from_elsewhere(folder)

    threading.Thread(target=beat_once_it_waits).start()
    with pytest.raises(ExperimentInUse, match="node-7"):
        Lease(folder)


def test_a_driver_whose_lease_is_taken_stops_and_leaves_it(folder, short_lease):
    lease = Lease(folder)
    wait_for(lambda: beat_from_elsewhere(folder) or not lease.is_ours())
    with pytest.raises(ExperimentInUse, match="taken over by process 42 on node-7"):
        lease.check()
    lease.release()
    assert Holder.read(folder).host == "node-7"


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def without_flock(request, monkeypatch):
    def refuse(*args):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(fcntl, "flock", refuse)


def test_a_mount_without_flock_has_no_phantom_driver_and_a_working_cache(
    tmp_path, monkeypatch, without_flock
):
    monkeypatch.setenv("TUNE_RESUME_CACHE", str(tmp_path / "cache"))
    for left_by_a_kill in ("exp/tune_resume/lock", "cache/source/abc.lock"):
        (tmp_path / left_by_a_kill).parent.mkdir(parents=True)
        (tmp_path / left_by_a_kill).touch()

    lease = Lease(Folder.at(tmp_path / "exp"))
    with pytest.raises(ExperimentInUse):
        Lease(Folder.at(tmp_path / "exp"))
    lease.release()

    assert cached("source", "abc", lambda folder: (folder / "a").touch()) == tmp_path / "cache/source/abc"


def test_a_cache_that_cannot_be_written_gives_way_to_the_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TUNE_RESUME_CACHE", str(tmp_path / "home"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def fill(folder):
        if "home" in folder.relative_to(tmp_path).parts:
            raise OSError(errno.EDQUOT, "Disk quota exceeded")
        (folder / "a").write_text("kept")

    assert (cached("source", "abc", fill) / "a").read_text() == "kept"


def test_a_heartbeat_that_a_busy_disk_holds_up_is_not_taken_for_a_release(folder, monkeypatch):
    beat_from_elsewhere(folder)
    read = Folder.read
    emptied = iter([b""] * 5)
    monkeypatch.setattr(Folder, "read", lambda *args: next(emptied, read(*args)))
    assert Holder.read(folder).host == "node-7"


def test_a_lease_with_a_field_of_a_later_release_still_names_its_holder(folder):
    beat_from_elsewhere(folder)
    stored = json.loads(folder.read("tune_resume/lease.json"))
    folder.write("tune_resume/lease.json", json.dumps(stored | {"container": "b3f1"}).encode())
    assert Holder.read(folder).host == "node-7"


# Each makes a container look like the first process of a machine, whose namespace has this number on all.
SAME_NAMESPACE = "mount -t tmpfs none /proc/1/ns && ln -s 'pid:[4026531836]' /proc/1/ns/pid"
OWN_KERNEL = "cat {0}/uuid > $HOME/boot && mount --bind $HOME/boot {0}/boot_id".format(
    "/proc/sys/kernel/random"
)


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("locks", "setup"),
    [
        pytest.param("without locks", "true", id="on one machine"),
        pytest.param("without locks", f"{SAME_NAMESPACE} && {OWN_KERNEL}", id="on two machines"),
        pytest.param("with locks", SAME_NAMESPACE, id="on clones of one machine"),
    ],
)
def test_a_driver_in_another_container_with_the_same_host_name_is_not_taken_for_dead(lab, locks, setup):
    def compete():
        job = Container(lab, sys.executable, PROJECTS / "lease/compete.py", locks, setup=setup).job
        job.wait_until(lambda: "outcome" in job.output and job.output.endswith("\n"))
        return job.output.split()[-1]

    assert [compete(), compete()] == ["held", "refused"]


def test_a_live_driver_of_a_release_that_names_no_kernel_is_refused(folder, caplog):
    def beat():
        beat_from_elsewhere(folder, host=socket.gethostname(), machine="pid:[4026531836]")

    beat()
    threading.Thread(target=lambda: wait_for(lambda: "Waiting" in caplog.text) and beat()).start()
    with pytest.raises(ExperimentInUse, match="process 42"):
        Lease(folder)
