"""Warm starts, on real algorithms with remote env runners."""

import pickle

import numpy as np
import pytest
from ray import cloudpickle

from tests.lab import Lab
from tests.stacks import HAS_NEW_STACK, NEW
from tests.test_loading import PROJECT
from tune_resume import warm_start
from tune_resume._rllib import weights
from tune_resume.errors import ResumeError

STACKS = [pytest.param("old", marks=[pytest.mark.every_ray, *[pytest.mark.slow] * HAS_NEW_STACK])]
STACKS += [NEW] * HAS_NEW_STACK

WARM = """
    import logging, os, shutil
    from pathlib import Path
    import torch
    import project
    from project import digest, filter_mean, local_runner, make_config
    from tune_resume import ResumeError, load_algorithm, warm_start

    stack, results, found = os.environ["STACK"], Path(os.environ["RESULTS"]), {}
    acting = "pi." if stack == "new" else ""  # the new stack's env runners have no value function
    project.register()

    def digests(weights, only=""):
        return {name: digest(each, only) for name, each in weights.items()}

    def on_runner(runner):
        held = runner.module.get_state() if stack == "new" else runner.get_weights()
        return digests(held, acting)

    def on_runners(algorithm, function):
        if project.HAS_NEW_STACK:
            groups = algorithm.env_runner_group, algorithm.eval_env_runner_group
            return [value for group in groups for value in group.foreach_env_runner(function)]
        groups = algorithm.workers, algorithm.evaluation_workers
        return [value for group in groups for value in group.foreach_worker(function)]

    class Own(project.Digests):
        def on_algorithm_init(self, *, algorithm, **kwargs):
            self.seen = digests(algorithm.get_weights())

    source = make_config(f"{stack}-solo").build()
    saved = {}
    for name in ("runner", "walker"):
        source.train()
        saved[name] = {key: value.copy() for key, value in source.get_weights()["default_policy"].items()}
    source.save(str(results / "checkpoint_000000"))
    torch.save({key: torch.tensor(value) for key, value in saved["runner"].items()}, results / "runner.pt")
    found["source"] = {"all": digests(saved), "acting": digests(saved, acting)}
    found["source_mean"] = filter_mean(local_runner(source))
    sources = {"walker": (results / "checkpoint_000000", "default_policy"), "runner": results / "runner.pt"}

    try:
        warm_start(make_config(f"{stack}-pair", size=5), sources).build()
    except ResumeError as error:
        found["mismatch"] = error.problems

    warnings = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("tune_resume").addHandler(handler)
    unfiltered = make_config(f"{stack}-pair", filtered=False)
    if stack == "new":
        torch.save(source.get_module().state_dict(), results / "acting.pt")
        unfiltered = warm_start(unfiltered, {"runner": results / "acting.pt"})
    unfiltered = warm_start(unfiltered, {"walker": sources["walker"]}).build()
    found["unfiltered"], found["warnings"] = digests(unfiltered.get_weights(), acting), list(warnings)

    plain = make_config(f"{stack}-pair", runners=1).callbacks(Own).evaluation(evaluation_interval=100)
    config = warm_start(plain, sources, freeze=["walker"])
    found["untouched"] = plain.callbacks_class is Own and plain.policies_to_train is None
    shutil.rmtree(results / "checkpoint_000000")
    (results / "runner.pt").unlink()

    algorithm = config.build()
    callbacks = algorithm.callbacks[0] if stack == "new" else algorithm.callbacks
    found["seen_by_callback"] = callbacks.seen
    found["runners"] = on_runners(algorithm, on_runner)
    found["means"] = on_runners(algorithm, lambda runner: filter_mean(runner, "left"))
    found["trained"] = algorithm.train()["digests"]
    algorithm.save(str(results / "checkpoint_000001"))
    algorithm.stop()
    found["loaded"] = digests(load_algorithm(results / "checkpoint_000001").get_weights())

    swapped = {"runner": {"path": results / "checkpoint_000001", "policy_id": "walker"}}
    again = warm_start(make_config(f"{stack}-pair"), swapped).build()
    found["before_restore"] = digests(again.get_weights())
    again.restore(str(results / "checkpoint_000001"))
    found["restored"] = digests(again.get_weights())
    answer(found)
"""


@pytest.fixture(scope="module", params=STACKS)
def found(request, tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("warm"))
    lab.write("project.py", PROJECT)
    return {**lab.run(WARM, env={"STACK": request.param}).answer, "stack": request.param}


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


@pytest.fixture
def state_dict(tmp_path):
    import torch

    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "linear.pt")
    return tmp_path / "linear.pt"


def test_every_mistake_in_the_call_is_listed_at_once(tmp_path, state_dict):
    (tmp_path / "notes.txt").write_text("not weights")
    sources = {"wlaker": state_dict, "a": tmp_path / "notes.txt", "b": 3, "c": (state_dict, "walker")}
    with pytest.raises(ResumeError) as caught:
        warm_start({"policies": {"walker", "a", "b", "c"}}, sources, freeze=["walkr"])
    expected = ["'wlaker'", "'walkr'", "as a torch state dict", "3 is not a path", "nothing to choose"]
    assert all(text in problem for text, problem in zip(expected, caught.value.problems, strict=True))
    assert "Did you mean 'walker'?" in caught.value.problems[0]


def test_freezing_narrows_what_the_config_already_trains():
    config = {"multiagent": {"policies": {"a", "b", "c"}, "policies_to_train": ["a", "b"]}}
    assert warm_start(config, {}, freeze="a")["multiagent"]["policies_to_train"] == ["b"]
    with pytest.raises(ResumeError, match="no policy to train"):
        warm_start(config, {}, freeze=["a", "b"])

    config = {"policies": {"a", "b", "c"}, "policies_to_train": lambda name, batch: name != "c"}
    trains = warm_start(config, {}, freeze=["a"])["policies_to_train"]
    assert [name for name in "abc" if trains(name, None)] == ["b"]


def test_callbacks_may_be_a_factory_or_a_list(state_dict):
    class Own:
        def __init__(self, label="plain"):
            self.label = label

    sources = {"default_policy": state_dict}
    made = warm_start({"callbacks": lambda: Own("made")}, sources)["callbacks"]()
    assert isinstance(made, Own) and made.label == "made" and list(made.warm_sources) == ["default_policy"]
    first, second = warm_start({"callbacks": [Own, Own]}, sources)["callbacks"]
    assert issubclass(first, Own) and list(first.warm_sources) == ["default_policy"] and second is Own


def test_weights_are_read_without_running_or_importing_anything(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    class Settings(dict):
        pass

    config = [Touch(), Settings(a=1), Settings, lambda: Settings, {1, 2}, np.random.default_rng(), tmp_path]
    (tmp_path / "state").write_bytes(cloudpickle.dumps({"config": config, "weights": {"w": np.eye(2)}}))
    np.testing.assert_array_equal(weights.read_data(tmp_path / "state")["weights"]["w"], np.eye(2))
    assert not (tmp_path / "ran").exists()
    pickle.loads((tmp_path / "state").read_bytes())["config"][0].close()
    assert (tmp_path / "ran").exists()


def test_wrong_names_and_shapes_are_listed_together():
    source = {"body.weigth": np.zeros(2), "head": np.zeros(3)}
    target = {"body.weight": np.zeros(2), "head": np.zeros(4), "value": np.zeros(1)}
    assert weights.mismatches(source, target, optional={"value"}) == [
        "body.weight (2,) is not in the source. Did you mean 'body.weigth'?",
        "head is (3,) in the source and (4,) in the model.",
        "body.weigth (2,) is not in the model.",
    ]
