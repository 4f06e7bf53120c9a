"""What `warm_start` makes of its arguments, and how it reads weights."""

import pickle

import numpy as np
import pytest
from ray import cloudpickle

from tune_resume import warm_start
from tune_resume._rllib.warm import weights
from tune_resume.errors import ResumeError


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
