"""The loaders, on real experiments whose project has been deleted."""

import numpy as np
import pytest

from tests.lab import PROJECTS, Lab, json_lines
from tests.stacks import HAS_NEW_STACK
from tune_resume import policy_ids

PROGRAMS = PROJECTS / "loading"

KINDS = ["old-pair", "new-solo", "new-pair"] if HAS_NEW_STACK else ["old-pair"]
every_kind = pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=pytest.mark.every_ray) for kind in KINDS]
)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, shared_ray):
    lab = Lab(tmp_path_factory.mktemp("trained"), shared_ray)
    lab.env["KINDS"] = " ".join(KINDS)
    lab.copy("trained/project.py")
    try:
        lab.run(PROGRAMS / "train.py")
        lab.delete_project()
        yield lab
    finally:
        lab.close()


@pytest.fixture(scope="module")
def found(trained):
    return trained.run_elsewhere(PROGRAMS / "load.py").answer


def rows(lab, kind):
    return json_lines(next((lab.results / kind).glob("*/result.json")))


@every_kind
def test_load_policy_gives_the_users_class_with_the_trained_weights(trained, found, kind):
    name = "runner" if kind.endswith("pair") else "default_policy"
    first, last = (row["digests"][name] for row in rows(trained, kind))
    assert first != last
    assert (found[kind]["first"], found[kind]["policy"]) == (first, last)
    assert ("OwnModel" if kind.startswith("old") else "OwnModule") in found[kind]["classes"]


@pytest.mark.every_ray
def test_load_policy_does_not_start_ray(found):
    assert found["started_ray"] is False


@every_kind
def test_load_algorithm_restores_a_big_machines_run_and_trains_on(trained, found, kind):
    loaded, last = found[kind], rows(trained, kind)[-1]
    assert loaded["algorithm"] == "OwnPPO"
    assert (loaded["digests"], loaded["mean"]) == (last["digests"], last["mean"])
    assert (loaded["iteration"], loaded["next_iteration"]) == (2, 3)
    assert loaded["env_config"] == {"data": "moved"}


@pytest.mark.every_ray
def test_a_loaded_algorithm_syncs_the_filter_that_it_acts_with(found):
    assert found["syncs_the_used_filter"]


@every_kind
def test_an_agent_acts_as_the_algorithm_does(found, kind):
    played, acted = np.array(found[kind]["played"]), np.array(found[kind]["acted"])
    assert played.shape == (16, 2)
    assert played.std(axis=0).min() > 1e-3
    np.testing.assert_allclose(acted, played, atol=1e-4)


@every_kind
def test_an_agent_explores_on_request(found, kind):
    assert len(np.unique(found[kind]["explored"], axis=0)) > 1


@every_kind
def test_policy_ids_lists_the_policies(trained, kind):
    expected = ["runner", "walker"] if kind.endswith("pair") else ["default_policy"]
    assert policy_ids(trained.results / kind) == expected


def test_load_policy_leaves_this_process_its_own_modules_and_names(trained):
    lab = trained
    (lab.root / "other").mkdir()
    (lab.root / "other/project.py").write_text("mine = True")
    job = lab.run(PROGRAMS / "own_names.py", cwd=lab.root / "other")
    assert job.answer == ["OwnModel_as_LSTMWrapper", True, "mine"]


def test_an_unclear_or_unknown_policy_gets_the_choices(found):
    assert "several policies: 'runner', 'walker'" in found["unnamed"]
    assert "Did you mean 'runner'?" in found["misspelt"]


def test_config_keys_that_would_do_nothing_are_listed_together(found):
    assert 'config["optimizer"] cannot change' in found["bad_key"]
    assert "Did you mean 'num_gpus'" in found["bad_key"]
    assert "Did you mean 'explore'" in found["bad_key"]


def test_a_missing_class_is_named_rather_than_replaced_by_its_base(found):
    assert found["bare"].startswith("MissingRegistration")
    assert "'project'" in found["bare"]


def test_a_cut_checkpoint_is_called_damaged(found):
    assert found["cut"].startswith("DamagedRecord")


@pytest.mark.slow
@pytest.mark.skipif(not HAS_NEW_STACK, reason="the old stack keeps its filters with the policy")
def test_an_agent_is_the_same_at_every_load_though_the_mapping_depends_on_the_episode(shared_lab):
    shared_lab.copy("trained/project.py")
    for name, found in shared_lab.run(PROGRAMS / "changing_sides.py").answer.items():
        left, right = found["by agent"]
        assert left != right
        assert (found["default"], found["drew"]) == ([left] * 10, False), name
