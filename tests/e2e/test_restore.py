"""What is recorded, which code a resume runs, and what it refuses."""

import json
import shutil

import pytest

from tests.counting import (
    attempts,
    contents,
    elsewhere,
    expected,
    history,
    hold,
    kill_at,
    launch,
    steps,
    trial_folders,
)
from tests.lab import CHECKOUT, PROJECTS, Lab

PROGRAMS = PROJECTS / "restore"
DATA = {"at_import.bin": "imported weights", "weights.bin": "passed weights", ".env": "TOKEN=hunter2"}
SEEN = {
    "code": "recorded",
    "data": "recorded data",
    "env": "launched!",
    "gym": "Tiny",
    "setup": "x",
    "hook": None,
    "variable": "kept",
    "at import": "imported weights",
}


@pytest.fixture(scope="module")
def launched(tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("launched"), shared_ray)
    lab.copy(PROGRAMS / "src")
    for name, text in DATA.items():
        lab.write(name, text)
    result = lab.run(PROGRAMS / "launch.py", env={"A_SECRET": "hunter3"}).answer
    shutil.copytree(lab.project, lab.root / "as launched")
    return lab, result


@pytest.fixture
def copy(launched, tmp_path):
    """The experiment in another place, and the project as it was."""
    lab, _ = launched
    shutil.copytree(lab.root / "as launched", lab.project, dirs_exist_ok=True)
    lab.env["EXP"] = str(shutil.copytree(lab.experiment, tmp_path / "exp"))
    yield lab
    lab.close()


@pytest.mark.every_ray
def test_at_launch_every_process_gets_the_registrations_and_the_users_own_runtime_env(launched):
    _, result = launched
    assert result["seen"] == result["inner"] == SEEN | {"hook": "yes"}


def test_the_record_holds_no_secrets_and_each_artifact_once(launched):
    record = launched[0].experiment / "tune_resume"
    assert not any(b"hunter" in data for data in contents(record).values())
    assert sum(b"passed weights" in data for data in contents(record / "blobs").values()) == 1


@pytest.mark.every_ray
def test_everything_comes_back_with_the_project_deleted(copy):
    copy.delete_project()
    job = elsewhere(copy, "answer(safe_restore(EXP, num_samples=2).fit()[-1].metrics)")
    assert job.answer["seen"] == job.answer["inner"] == SEEN
    assert [job.answer[key] for key in ("sum", "thing", "ref", "weights")] == [
        6,
        "mine",
        "shared",
        "passed weights",
    ]
    assert "have changed" not in job.output


def test_recorded_code_runs_until_current_is_asked_for_and_then_that_is_recorded(copy, tmp_path):
    copy.write("src/app/later.py", "VERSION = 'edited'")
    copy.write("src/app/table.txt", "edited data")
    copy.write("src/app/train.py", (PROGRAMS / "src/app/train.py").read_text() + "\n# edited\n")
    job = copy.run(PROGRAMS / "recorded_then_current.py")
    ambiguous, recorded, afterwards, current, later = job.answer
    assert "src/app/train.py, which differs" in ambiguous
    assert 'code="current"' in ambiguous
    assert recorded == SEEN
    assert afterwards == [True, "again"]
    assert current == later == SEEN | {"code": "edited", "data": "edited data", "env": "again"}
    assert "src/app/later.py" in job.output.partition("These files have changed")[2]
    assert "cannot follow an edit: param_space, the setup" in job.output
    first, second, third, _ = attempts(tmp_path / "exp")
    assert first["sources"] == second["sources"] != third["sources"]


@pytest.mark.slow
def test_current_code_is_found_from_an_empty_folder(copy):
    copy.write("src/app/later.py", "VERSION = 'fixed'")
    job = elsewhere(copy, "answer(safe_restore(EXP, num_samples=2, code='current').fit()[-1].metrics)")
    assert job.answer["inner"] == SEEN | {"code": "fixed"}


def test_refusals_name_the_cause_and_change_nothing(copy, tmp_path):
    def variant(name, change):
        folder = shutil.copytree(tmp_path / "exp", tmp_path / name)
        [file] = folder.glob("tune_resume/*/attempts/*")
        attempt = json.loads(file.read_text())
        change(attempt, folder)
        file.write_text(json.dumps(attempt))

    variant("python", lambda attempt, _: attempt.update(python="3.7.1"))
    variant("ray", lambda attempt, _: attempt["packages"].update(ray="2.1.0"))
    variant("numpy", lambda attempt, _: attempt["packages"].update(numpy="0.1"))
    variant(
        "blob", lambda a, folder: (folder / "tune_resume/blobs" / a["parts"]["trainable"]).write_text("x")
    )
    variant("format", lambda _, folder: (folder / "tune_resume/manifest.json").write_text('{"format": 99}'))
    [trial] = trial_folders(tmp_path / "exp")
    before = contents(tmp_path)
    job = elsewhere(copy, PROGRAMS / "refusals.py", trial)
    python, ray, blob, newer, inside, root, typo, other, is_tuner, started_ray = job.answer
    assert "IncompatibleRecord: The experiment was recorded under Python 3.7.1" in python
    assert "ray[tune,rllib]==2.1.0" in ray
    assert "DamagedRecord" in blob
    assert "which holds trainable, does not match its hash" in blob
    assert "upgrade tune_resume" in newer
    assert inside.endswith(f"Pass {tmp_path}/exp.")
    assert f"\n  {tmp_path}/exp\n" in root
    assert "does not exist. Did you mean 'exp'?" in typo
    assert "2 problems" in other
    assert (is_tuner, started_ray) == (True, False)
    assert job.output.count("These packages have changed") == 1
    assert "numpy                    0.1" in job.output
    assert contents(tmp_path) == before


@pytest.mark.slow
@pytest.mark.every_ray
def test_an_experiment_without_a_record_resumes_and_is_recorded_from_then_on(lab):
    marker = hold(lab, 2, 4)
    job = launch(lab, PROGRAMS / "unrecorded_launch.py")
    job.wait_until(lambda: 4 in steps(lab, 2) and len(history(trial_folders(lab.experiment)[1])) == 3)
    job.signal_driver(2)
    job.wait_until(lambda: "Stop signal received" in job.output)
    job.finish()
    marker.unlink()

    marker = hold(lab, 3, 2)
    job = launch(lab, PROGRAMS / "unrecorded_resume.py")
    kill_at(lab, job, marker)
    assert "needs the trainable 'count'" in job.output
    assert "sample_from functions that Tune did not save" in job.output
    lab.delete_project()

    results = elsewhere(lab, "answer(summary(safe_restore(EXP).fit()))").answer
    assert [result["value"] for result in results] == [expected(x, 6) for x in (1, 2, 3)]
    assert [len(steps(lab, x)) for x in (1, 2, 3)] == [6, 7, 7]
    for result, folder in zip(results, trial_folders(lab.experiment), strict=True):
        assert history(folder, "config") == [result["config"]] * 6


@pytest.mark.slow
def test_without_a_record_a_state_that_lags_behind_num_to_keep_gives_way_to_the_newest_checkpoint(lab):
    first, second = hold(lab, 3), hold(lab, 8)
    job = launch(lab, PROGRAMS / "unrecorded_newest_only.py")
    job.wait_until(lambda: 3 in steps(lab))
    [state] = lab.experiment.glob("experiment_state*")
    lagging = job.wait_until(lambda: (text := state.read_text()).endswith("}}") and text)
    first.unlink()
    kill_at(lab, job, second)
    state.write_text(lagging)

    results = launch(lab, "start()\nanswer(summary(safe_restore(EXP, Counter).fit()))").finish().answer

    assert results[0]["value"] == expected(1, 9)
    assert steps(lab) == [*range(1, 9), 8, 9]


@pytest.mark.slow
def test_all_that_an_unrecorded_ppo_run_lacks_is_reported_at_once(lab):
    shutil.copytree(CHECKOUT / "examples/old_stack", lab.project, dirs_exist_ok=True)
    text = (lab.project / "launch.py").read_text()
    assert "RegistryCallback()" in text
    lab.write("launch.py", text.replace("RegistryCallback()", "tune.Callback()"))
    experiment = lab.results / "old_stack"
    job = lab.spawn("launch.py", lab.results)
    job.wait_until(
        lambda: any(b"ssa_env" in file.read_bytes() for file in experiment.glob("experiment_state*"))
    )
    job.kill()
    before = contents(experiment)

    refused = elsewhere(
        lab, f"tune.register_env('ssa-env', print)\nanswer(refusal(safe_restore, {str(experiment)!r}))"
    ).answer

    assert refused.startswith("MissingRegistration: ")
    assert "needs the env 'ssa_env'" in refused
    assert "Did you mean 'ssa-env'?" in refused
    assert "needs the model" in refused
    assert contents(experiment) == before
