"""Warm starts, on real algorithms with remote env runners."""

import pytest

from tests.lab import PROJECTS, Lab
from tests.stacks import HAS_NEW_STACK, NEW

STACKS = [pytest.param("old", marks=[pytest.mark.every_ray, *[pytest.mark.slow] * HAS_NEW_STACK])]
STACKS += [NEW] * HAS_NEW_STACK


@pytest.fixture(scope="module", params=STACKS)
def found(request, tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("warm"), shared_ray)
    lab.copy("trained/project.py")
    return {
        **lab.run(PROJECTS / "warm/warm_starts.py", env={"STACK": request.param}).answer,
        "stack": request.param,
    }


def test_the_weights_reach_the_learner_before_the_users_callback(found):
    assert len(set(found["source"]["all"].values())) == 2
    assert found["seen_by_callback"] == found["source"]["all"]


def test_the_weights_reach_the_local_remote_and_evaluation_runners(found):
    assert found["runners"] == [found["source"]["acting"]] * 3


def test_the_observation_filter_comes_along(found):
    assert min(found["source_mean"]) > 90
    assert found["means"] == [found["source_mean"]] * 3


def test_a_lost_observation_filter_gets_a_warning(found):
    assert found["unfiltered"]["walker"] == found["source"]["acting"]["walker"]
    assert sum("MeanStdFilter" in text and "'walker'" in text for text in found["warnings"]) == 1


def test_a_state_dict_may_lack_what_only_training_needs(found):
    if found["stack"] == "old":
        pytest.skip("only RLModules have such parts")
    assert found["unfiltered"]["runner"] == found["source"]["acting"]["walker"]
    assert any("start untrained" in text and "vf." in text for text in found["warnings"])


def test_only_policies_that_are_not_frozen_learn(found):
    assert found["trained"]["walker"] == found["source"]["all"]["walker"]
    assert found["trained"]["runner"] != found["source"]["all"]["runner"]


def test_a_checkpoint_wins_over_the_warm_start(found):
    assert found["before_restore"]["runner"] == found["trained"]["walker"]
    assert found["restored"] == found["loaded"] == found["trained"]


def test_the_given_config_is_left_alone(found):
    assert found["untouched"]


def test_wrong_shapes_of_all_policies_are_listed_together(found):
    walker, runner = found["mismatch"]
    assert "'walker'" in walker and "'runner'" in runner
    assert "is (8, 3) in the source and (5, 3) in the model" in walker
    assert runner.count("in the source and") > 2
