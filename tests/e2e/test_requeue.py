"""`resume_or_start` in a script or a notebook that has changed since the launch, and in one that has not."""

import pytest

from tests.lab import PROJECTS, Lab

PROGRAMS = PROJECTS / "requeue"

pytestmark = pytest.mark.every_ray


@pytest.fixture(scope="module")
def told(tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("notebook"), shared_ray)
    lab.copy("counting.py")
    return lab.run(PROGRAMS / "notebook.py").answer


def test_the_same_cells_run_again_without_a_word(told):
    assert told["nothing"] == ""


@pytest.mark.promise
@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("value", "param_space[scale]: 1 -> 2"),
        ("path", "param_space[data]"),
        ("distribution", "param_space[noise]"),
        ("key", "param_space[tags]"),
        ("trainable", "the trainable: Counter -> trainable"),
        ("metric", "metric: 'value' -> 'other'"),
        ("scheduler", "AsyncHyperBandScheduler -> FIFOScheduler"),
    ],
)
def test_another_search_is_refused_with_both_ways_on(told, edit, named):
    assert told[edit].startswith("refused")
    assert named in told[edit]
    assert "another name" in told[edit] and "safe_restore(" in told[edit]


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ("helper", "\n  helper"),
        ("from the path", "\n  helper"),
        ("constant", "RATE, which helper uses"),
        ("method", "Env"),
        ("creator", "in the env 'mine'"),
        ("lambda", "<lambda>"),
        ("parameters", "Counter"),
        ("samples", "num_samples=1 stays, not this script's 5"),
        ("callback", "callbacks: [] -> ['Callback']"),
        ("our options", "RegistryCallback.state: 'whole' -> 'off'"),
        ("grace period", "scheduler.brackets"),
    ],
)
def test_other_edits_are_named_and_the_record_resumes(told, edit, named):
    assert named in told[edit]
    assert not told[edit].startswith("refused")


def test_an_edit_stays_in_the_notebook_and_runs_as_current_code(told):
    assert (told["own class"], told["current"]) == (2, 2)


def test_a_script_may_have_the_launchs_value_or_that_of_an_override(told):
    assert not told["value with config="].startswith("refused")
    assert [text == "refused" for text in told["overridden"]] == [False, False, True]


@pytest.mark.slow
def test_a_requeued_job_is_refused_only_for_what_its_user_has_changed(shared_lab):
    lab = shared_lab
    lab.copy("counting.py")
    lab.run(PROGRAMS / "job.py", "small", env={"SLURM_JOB_ID": "1"})

    again = lab.run(PROGRAMS / "job.py", "small", env={"SLURM_JOB_ID": "2"}).output
    by_argument = lab.run(PROGRAMS / "job.py", "large", env={"SLURM_JOB_ID": "1"}, expect=1).output
    by_shell = lab.run(PROGRAMS / "job.py", "small", env={"RATE": "2"}, expect=1).output

    assert "The script is unchanged" in again and "param_space[scratch]: '1' -> '2'" in again
    assert "param_space[rate]: None -> '2'" in by_shell
    named = [line.partition(":")[0].strip() for line in by_argument.splitlines() if "  param_space[" in line]
    assert named == ["param_space[size]", "param_space[draw]"]
