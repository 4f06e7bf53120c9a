"""Files that a trial writes into its project, through kills and a time without the project."""

import contextlib
import shutil
import sqlite3

import pytest

from tests.counting import elsewhere, history, hold, kill_at, launch, resume, script, trial_folders
from tests.lab import PROJECTS

PROGRAMS = PROJECTS / "output"
LAUNCH = """
    from scores import Scores
    start()
    each_step = {"checkpoint_frequency": 1}
    tuner(Scores, {"x": 1}, stop=6, checkpoints=each_step, callbacks=[RegistryCallback()]).fit()
"""

pytestmark = [pytest.mark.slow, pytest.mark.every_ray]


def query(folder, statement):
    with contextlib.closing(sqlite3.connect(folder / "scores.db")) as database:
        return [row[0] for row in database.execute(statement)]


def launch_and_kill(lab):
    lab.copy(PROGRAMS / "scores.py")
    lab.write("best.txt", "10")
    lab.write("input.txt", "recorded")
    query(lab.project, "create table scores (value)")
    marker = hold(lab, 3)
    kill_at(lab, launch(lab, LAUNCH), marker)


def test_what_a_run_wrote_is_never_rolled_back_and_an_edit_does_not_reach_it(lab):
    launch_and_kill(lab)
    lab.project.rename(away := lab.root / "away")
    marker = hold(lab, 5)
    kill_at(lab, lab.start(script(PROGRAMS / "resume_on_nodes.py"), cwd=lab.empty), marker)
    shutil.rmtree(lab.root / "other-worker")
    away.rename(lab.project)
    lab.write("input.txt", "edited")

    resume(lab)

    assert (lab.project / "best.txt").read_text() == "95"
    assert query(lab.project, "select value from scores") == [20, 90, 50, 95, 40, 30]
    assert history(*trial_folders(lab.experiment), "input") == ["recorded"] * 6


def test_the_last_output_of_a_worker_without_the_project_reaches_the_experiment_and_a_fork(lab):
    launch_and_kill(lab)
    lab.delete_project()

    job = elsewhere(lab, PROGRAMS / "resume_on_nodes.py")
    elsewhere(lab, "fork(EXP, RESULTS / 'fork')")

    [words] = lab.experiment.rglob("last_words.txt")
    assert words.read_text() == "ended at 6"
    assert f"{words.parent.name}/last_words.txt" in job.output
    assert [file.read_text() for file in (lab.results / "fork").rglob("best.txt")] == ["95"]


def test_a_function_of_the_launch_script_goes_on_with_its_files_when_the_project_is_gone(shared_lab):
    lab = shared_lab
    lab.write("best.txt", "10")
    launch(lab, PROGRAMS / "one_file.py").finish()
    lab.delete_project()

    job = elsewhere(lab, "start(); answer([r.metrics for r in safe_restore(EXP, num_samples=2).fit()])")

    assert [metrics["value"] for metrics in job.answer] == [10, 11]
    assert {"best.txt", "main.py"} <= set(job.answer[1]["beside"])
    assert [file.read_text() for file in sorted(lab.experiment.rglob("best.txt"))] == ["11", "12"]
    assert not lab.project.exists()
