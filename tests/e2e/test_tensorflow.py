"""Keras models in envs, in policies and as weights files, with real TensorFlow."""

import importlib.util

import pytest

from tests.lab import PROJECTS, Lab, json_lines

PROGRAMS = PROJECTS / "tensorflow"

pytestmark = [
    pytest.mark.tensorflow,
    pytest.mark.skipif(not importlib.util.find_spec("tensorflow"), reason="needs TensorFlow"),
]


def test_keras_models_in_the_env_and_the_policy_resume_after_their_files_are_deleted(lab):
    lab.copy(PROGRAMS / "project.py")
    job = lab.start(PROGRAMS / "launch.py")
    job.wait_until(lambda: any(lab.experiment.glob("*/checkpoint_000002")))
    job.kill()
    lab.delete_project()
    (lab.root / "scorer.h5").unlink()

    found = lab.run_elsewhere(PROGRAMS / "resume.py").answer
    assert (found["errors"], found["model"]) == ([], "TupleModel")
    assert found["action"] in (0, 1)
    rows = json_lines(next(lab.experiment.glob("*/result.json")))
    assert [row["num_env_steps_sampled"] for row in rows] == [100, 200, 300, 400, 500, 600]
    assert rows[-1]["iterations_since_restore"] <= 4
    assert {row["episode_reward_mean"] for row in rows} == {7.5}


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("keras"))
    lab.copy(PROGRAMS / "project.py")
    return lab.run(PROGRAMS / "warm.py").answer


def test_h5_weights_reach_every_runner_in_eager_and_graph_mode(warmed):
    assert warmed["eager"] == [warmed["file"]] * 2
    assert warmed["graph"] == [warmed["file"]]


def test_a_models_own_h5_import_is_used(warmed):
    assert warmed["imported"] == [[2 * x for x in warmed["file"]]]


def test_wrong_h5_shapes_are_listed_together(warmed):
    assert "is (5, 4) in the source and (5, 8) in the model" in warmed["mismatch"]
    assert "is (4, 1) in the source and (8, 1) in the model" in warmed["mismatch"]


def test_a_tensorflow_checkpoint_warm_starts_a_run(warmed):
    assert warmed["from_checkpoint"] == [warmed["checkpoint"]]
