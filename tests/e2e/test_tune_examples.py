"""Tune's own examples are killed, lose all checkpoints but the first, and must repeat their steps exactly."""

import json
import shutil

import pytest

from tests.lab import PROJECTS, json_lines

# Each is killed in an iteration that comes after its second checkpoint.
EXAMPLES = {
    "cifar10_pytorch": 9,
    "custom_func_checkpointing": 9,
    "hyperband_function_example": 9,
    "mnist_pytorch_trainable": 9,
    "pbt_example": 12,
    "pbt_function": 12,
}


@pytest.mark.matrix
@pytest.mark.parametrize(("example", "last"), EXAMPLES.items())
def test_an_example_of_tunes_repeats_its_steps_after_a_kill(lab, example, last):
    lab.copy("tune_examples/torchvision.py")
    launch = lab.start(PROJECTS / "tune_examples/launch.py", example, last)
    launch.wait_until((lab.root / "waiting").exists)
    launch.kill()
    lab.delete_project()
    for later in sorted(lab.experiment.glob("*/checkpoint_*"))[1:]:
        shutil.rmtree(later)

    resume = lab.run_elsewhere(PROJECTS / "whole_state/resume.py")

    assert resume.answer == []
    [log] = lab.experiment.glob("*/result.json")
    assert [row["training_iteration"] for row in json_lines(log)] == [*range(1, last + 1)]
    assert json_lines(log)[-1]["iterations_since_restore"] < last
    status = lab.spawn("-m", "tune_resume", "status", "--json", lab.experiment, cwd=lab.empty).finish()
    [repeat] = json.loads(status.output)["trials"][0]["repeats"]
    assert repeat["steps"] and not repeat["difference"], resume.output[-3000:]
    assert "cannot be saved" not in launch.output and "resumes without" not in resume.output
    assert ("trains too long" in resume.output) == (example == "cifar10_pytorch")
