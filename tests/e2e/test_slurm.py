"""The example in examples/slurm, under a real SLURM that ends its job in each of the ways that it can."""

import contextlib
import shutil
from pathlib import Path

import psutil
import pytest

from tests.lab import CHECKOUT, Lab, json_lines, wait_for
from tests.slurm import CPUS, Slurm

pytestmark = pytest.mark.slurm
ITERATIONS = 5


class Example:
    """The example on a cluster of its own. It saves only every ten minutes, unless a signal comes."""

    def __init__(self, lab):
        shutil.copytree(CHECKOUT / "examples/slurm", lab.project, dirs_exist_ok=True)
        self.lab, self.slurm = lab, Slurm(lab)

    def submit(self, *options):
        self.job = self.slurm.submit(*options, "train.sbatch", ITERATIONS)

    @property
    def output(self):
        return self.slurm.output(self.job)

    @contextlib.contextmanager
    def in_the_middle_of_a_step(self):
        """Freeze the trial after its second step, until the block has made the driver stop."""
        wait_for(lambda: self.count_steps() >= 2, "two steps", timeout=120)
        [trial] = filter(is_trial, self.slurm.node.first_process.children(recursive=True))
        trial.suspend()
        self.steps_before_stop = self.count_steps()
        yield
        wait_for(lambda: "Stopping." in self.output, "the signal to reach the driver", timeout=60)
        trial.resume()

    def count_steps(self):
        """The steps in Tune's local logs, which it writes at once. Each start of Ray has its own."""
        logs = Path(self.slurm.node.job.home).glob("ray/session_2*/artifacts/*/cartpole/*/PPO_*/result.json")
        return len({(row["pid"], row["timestamp"], row["training_iteration"]) for row in rows_of(logs)})

    def finish(self):
        """Wait for the job to succeed. Returns how often it was requeued."""
        fields = self.slurm.wait_for_end(self.job)
        assert fields["JobState"] == "COMPLETED", self.output
        return int(fields["Restarts"])

    @property
    def rows(self):
        return rows_of(self.lab.results.glob("cartpole/PPO_*/result.json"))

    @property
    def history(self):
        return [
            (
                row["training_iteration"],
                row["env_runners"]["episode_return_mean"],
                row["learners"]["default_policy"]["total_loss"],
            )
            for row in self.rows
        ]


def rows_of(logs):
    return [row for log in logs for row in json_lines(log)]


def is_trial(process):
    with contextlib.suppress(psutil.Error):
        return "".join(process.cmdline()).startswith("ray::PPO")


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("uninterrupted"))) as lab:
        example = Example(lab)
        example.submit()
        assert example.finish() == 0
    return example


@pytest.fixture
def example(uninterrupted, lab):
    return Example(lab)


def assert_nothing_was_lost(example, uninterrupted):
    assert example.history == uninterrupted.history
    assert example.count_steps() == ITERATIONS, "no step has run twice"
    since_restore = [row["iterations_since_restore"] for row in example.rows]
    assert since_restore.index(1, 1) > example.steps_before_stop, "the step in flight was saved too"


def test_ray_takes_the_cpus_that_slurm_gives(uninterrupted):
    assert f"/{CPUS} CPUs" in uninterrupted.output
    assert len(uninterrupted.history) == ITERATIONS


@pytest.mark.promise
def test_before_its_time_limit_the_job_saves_and_requeues_itself(example, uninterrupted):
    example.submit()
    with example.in_the_middle_of_a_step():
        example.slurm.run("scontrol", "update", f"JobId={example.job}", "EndTime=now+120")
    example.slurm.wait_until(lambda: example.slurm.show(example.job)["Restarts"] == "1")
    example.slurm.run("scontrol", "update", f"JobId={example.job}", "TimeLimit=60")

    assert example.finish() == 1
    assert "have 100 s" in example.output
    assert_nothing_was_lost(example, uninterrupted)


def test_a_preempted_job_saves_in_its_grace_time_and_goes_on_after_the_urgent_one(example, uninterrupted):
    example.submit()
    with example.in_the_middle_of_a_step():
        urgent = example.slurm.submit("--partition=urgent", "--wrap=true")

    assert example.finish() == 1
    assert example.slurm.show(urgent)["EndTime"] <= example.slurm.show(example.job)["StartTime"]
    assert_nothing_was_lost(example, uninterrupted)


def test_a_cancelled_job_saves_and_stays_away_until_it_is_submitted_again(example, uninterrupted):
    example.submit()
    with example.in_the_middle_of_a_step():
        example.slurm.run("scancel", example.job)

    fields = example.slurm.wait_for_end(example.job)
    assert (fields["JobState"], fields["Restarts"]) == ("CANCELLED", "0")
    example.submit()
    assert example.finish() == 0
    assert_nothing_was_lost(example, uninterrupted)


def test_a_job_that_is_requeued_by_hand_saves_and_goes_on(example, uninterrupted):
    example.submit()
    with example.in_the_middle_of_a_step():
        example.slurm.run("scontrol", "requeue", example.job)

    assert example.finish() == 1
    assert_nothing_was_lost(example, uninterrupted)


def test_a_script_that_fails_is_not_requeued(lab):
    example = Example(lab)
    lab.write("train.py", "raise ValueError")
    example.submit()

    fields = example.slurm.wait_for_end(example.job)
    assert (fields["JobState"], fields["Restarts"]) == ("FAILED", "0")
