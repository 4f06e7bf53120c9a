"""Which folders are taken for a checkpoint, judged by the policies that `policy_ids` finds."""

import json

import pytest

from tune_resume import ExperimentNotFound, ResumeError, policy_ids

MODULES = "learner_group/learner/rl_module"


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("{}")


@pytest.fixture
def experiment(tmp_path):
    """An experiment of plain Tune, whose only trial has one more policy in its second checkpoint."""
    trial = tmp_path / "exp" / "trial"
    write(trial.parent, "tuner.pkl")
    write(trial / "checkpoint_000000", "policies/walker/policy_state.pkl")
    write(trial / "checkpoint_000001", "policies/walker/policy_state.pkl", "policies/runner/policy_state.pkl")
    rows = [json.dumps({"trial_id": "a1", "training_iteration": iteration}) for iteration in (1, 2)]
    (trial / "result.json").write_text("\n".join(rows))
    return trial.parent


@pytest.mark.parametrize("place", ["", "trial"], ids=["experiment", "trial"])
def test_a_users_metadata_file_does_not_make_a_folder_a_checkpoint(experiment, place):
    write(experiment / place, "metadata.json")
    assert policy_ids(experiment / place) == ["runner", "walker"]
    assert policy_ids(experiment / place, checkpoint=1) == ["walker"]


def test_a_users_metadata_file_does_not_hide_the_experiments_in_a_storage_path(experiment):
    write(experiment.parent, "metadata.json")
    with pytest.raises(ExperimentNotFound, match="Pass one of these"):
        policy_ids(experiment.parent)


@pytest.mark.parametrize(
    "files",
    [
        ["rllib_checkpoint.json", "policies/walker/policy_state.pkl"],
        ["rllib_checkpoint.json", "class_and_ctor_args.pkl", f"{MODULES}/walker/module_state.pkl"],
        ["metadata.json", "class_and_ctor_args.pkl", f"{MODULES}/walker/module_state.pkl"],
        ["metadata.json", f"{MODULES}/walker/module_state.pkl"],
    ],
    ids=["old stack", "new stack", "new stack with metadata.json", "without its constructor"],
)
def test_a_checkpoint_is_recognised_under_any_name(tmp_path, files):
    write(tmp_path / "best", *files)
    assert policy_ids(tmp_path / "best") == ["walker"]


def test_a_modules_folder_is_one_checkpoint(tmp_path):
    write(tmp_path / "walker", "metadata.json", "class_and_ctor_args.pkl", "module_state.pkl")
    with pytest.raises(ResumeError, match="is one checkpoint"):
        policy_ids(tmp_path / "walker", checkpoint=1)
