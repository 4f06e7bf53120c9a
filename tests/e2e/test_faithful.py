"""One killed launch with awkward trials, resumed elsewhere after its project was edited."""

import errno
import json
import os
import shutil

import fsspec
import pytest
import ray
from pyarrow.fs import FSSpecHandler, PyFileSystem

from tests.counting import (
    attempts,
    contents,
    csv_rows,
    elsewhere,
    expected,
    history,
    hold,
    kill_at,
    launch,
    steps,
    tensorboard_points,
    trial_folders,
)
from tests.lab import PROJECTS, Lab, json_lines
from tune_resume import ResumeError, safe_restore

PROGRAMS = PROJECTS / "faithful"

pytestmark = pytest.mark.every_ray

OWN_STATE, IGNORING, UNSAVED, ZEROED, DONE = 1, 2, 3, 4, 5


def has_journaled(lab, rows):
    lines = b"".join(contents(lab.experiment / "tune_resume/experiment-1/journal").values())
    return lines.count(b'"position":2,') >= rows


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("faithful"))
    lab.copy(PROGRAMS / "trials.py")
    lab.write("version.py", "NAME = 'recorded'")
    lab.write("table.txt", "recorded")
    try:
        first = launch(lab, PROGRAMS / "launch.py", env={"DROPPED": "inherited"})
        first.wait_until(lambda: steps(lab).count(4) == 6 and has_journaled(lab, 5))
        kill_at(lab, first, hold(lab, 4))
        lab.write("version.py", "NAME = 'edited'")
        lab.write("table.txt", "edited")
        [newest] = lab.experiment.glob(f"*x={ZEROED}*/checkpoint_000002/state.json")
        newest.write_bytes(bytes(newest.stat().st_size))
        shutil.copytree(lab.experiment, lab.root / "killed")
        shell = {"SCALE": "9", "DROPPED": "inherited", "API_TOKEN": "rotated"}
        second = elsewhere(lab, PROGRAMS / "resume.py", env=shell)
    finally:
        lab.close()
    lab.folders = dict(enumerate(trial_folders(lab.experiment), 1))
    return lab, first.output, second.output, second.answer


@pytest.mark.parametrize("x", [OWN_STATE, IGNORING, UNSAVED, ZEROED])
def test_every_kind_of_trial_ends_with_the_logs_and_the_value_of_an_uninterrupted_run(resumed, x):
    lab, *_, out = resumed
    values = [expected(x, step) for step in range(1, 7)]
    assert (out["exp"][x - 1]["value"], out["exp"][x - 1]["iteration"]) == (values[-1], 6)
    assert history(lab.folders[x], "value") == values
    assert history(lab.folders[x]) == list(range(1, 7))
    assert [int(row["value"]) for row in csv_rows(lab.folders[x])] == values
    assert tensorboard_points(lab.folders[x]) == list(enumerate(values, 1))


def test_a_trial_with_state_of_its_own_repeats_nothing_and_keeps_its_history_if_it_was_done(resumed):
    lab, *_, out = resumed
    assert steps(lab, OWN_STATE) == [1, 2, 3, 4, 4, 5, 6]
    assert json.loads((lab.project / f"state-{OWN_STATE}.json").read_text())["step"] >= 5
    assert (history(lab.folders[DONE]), out["exp"][DONE - 1]["value"]) == ([1, 2, 3], expected(DONE, 3))


def test_a_function_that_never_loads_is_named_at_launch_and_at_the_resume(resumed):
    _, at_launch, at_resume, _ = resumed
    assert at_launch.count("has never called get_checkpoint()") == 1
    assert "reported without calling get_checkpoint(). It has begun again" in at_resume


def test_a_zeroed_checkpoint_costs_one_step_and_is_kept(resumed):
    lab, _, log, _ = resumed
    assert steps(lab, ZEROED) == [1, 2, 3, 4, 3, 4, 5, 6]
    assert "checkpoint_000002 is damaged: state.json is not what was written" in log
    assert list(lab.experiment.glob(f"tune_resume/*/replaced/2/*x={ZEROED}*/checkpoint_000002/state.json"))


def test_values_keys_and_the_sampling_go_on_as_they_were(resumed):
    lab, *_, out = resumed
    assert set((lab.root / "types").read_text().splitlines()) == {"float32 float16"}
    assert out["weights"] == ["{0: 1.0}"] * 6
    assert [result["config"]["seed"] for result in out["exp"]] == list(range(6))


def test_trials_and_their_children_get_the_launchs_variables_folder_and_code(resumed):
    lab, at_launch, at_resume, out = resumed
    last = json_lines(lab.folders[UNSAVED] / "result.json")[-1]
    assert last["variables"] == ["4", "fast", None, "0.5", "rotated", None]
    assert (last["child"], last["relative"], out["left"]) == ("recorded", "recorded", "9")
    assert "only their names are recorded: API_TOKEN." in at_launch
    assert "SCALE is '4' as at the launch" in at_resume
    assert attempts(lab.experiment)[1]["driver_variables"]["LATE"] == "1"
    assert "CUDA_VISIBLE_DEVICES" not in attempts(lab.experiment)[0]["driver_variables"]
    assert not any(b"hunter3" in data for data in contents(lab.experiment / "tune_resume/blobs").values())
    assert "hunter3" not in json.dumps(attempts(lab.experiment))


def test_a_copy_that_was_made_while_it_ran_goes_on_from_the_checkpoint_that_it_holds(resumed):
    lab, _, log, out = resumed
    assert (out["copied"][0]["value"], out["copied"][0]["iteration"]) == (expected(9, 8), 8)
    assert steps(lab, 9)[8:] in ([6, 7, 8], [7, 8])
    assert "as in a copy of a running experiment" in log


@pytest.mark.parametrize("number", [errno.EROFS, errno.ENOSPC])
def test_storage_that_is_read_only_or_full_is_refused_before_ray_starts(resumed, number, monkeypatch):
    class Refusing(FSSpecHandler):
        def open_output_stream(self, path, metadata):
            raise OSError(number, os.strerror(number))

    monkeypatch.setenv("API_TOKEN", "rotated")
    folder = resumed[0].root / "killed"
    before = contents(folder)
    tuner = safe_restore(folder, storage_filesystem=PyFileSystem(Refusing(fsspec.filesystem("file"))))

    with pytest.raises(ResumeError, match=f"{os.strerror(number)}.*copy the folder"):
        tuner.fit()
    assert not ray.is_initialized()
    assert contents(folder) == before


@pytest.mark.slow
def test_a_bug_in_the_loading_code_fails_the_trial_and_rolls_nothing_back(lab):
    failed, mended = launch(lab, PROGRAMS / "clumsy_loading.py").finish().answer
    assert "AssertionError" in failed["error"]
    assert (mended["value"], steps(lab)) == (expected(1, 5), [1, 2, 3, 4, 5])


@pytest.mark.slow
def test_a_gap_in_the_journal_does_not_shorten_result_json(lab):
    marker = hold(lab, 9)
    job = launch(lab, PROGRAMS / "synced_at_once.py")
    [log] = job.wait_until(lambda: 9 in steps(lab) and list(lab.experiment.glob("*/result.json")))
    synced = job.wait_until(lambda: (rows := log.read_text()).count("\n") >= 6 and rows)
    kill_at(lab, job, marker)
    # Tune empties the file each time that it copies it, and the kill may have come just then.
    log.write_text(synced)
    for file in lab.experiment.glob("tune_resume/*/journal/*/*.log"):
        if b'"position":3,' in file.read_bytes():
            file.unlink()

    job = elsewhere(lab, "safe_restore(EXP).fit()")

    assert "1 entries of the journal" in job.output
    assert history(trial_folders(lab.experiment)[0]) == list(range(1, 11))
