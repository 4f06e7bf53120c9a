"""What people type after --config and --stop is read by what the experiment has there."""

import pytest

from tests.synthetic import point, row, run, write
from tune_resume._cli.resume import resume

CONFIG = {
    "flag": True,
    "limit": 5.0,
    "size": 64,
    "act": "tanh",
    "net": [8],
    "seed": None,
    "fragment": "auto",
    "model.depth": 2,
    "env_config": {"wind": False},
}


@pytest.fixture
def experiment(tmp_path):
    facts = [point("a", CONFIG), row("a", 1, env_runners={"episode_return_mean": 1.0})]
    return write(tmp_path, facts, stop="{'evaluation/score': 9}")


def parsed(experiment, option, text):
    return resume.make_context("resume", [f"--{option}", text, str(experiment)]).params[option]


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        *((f"flag={word}", {"flag": False}) for word in ("FALSE", "no", "Off", "0", "n")),
        ("limit=none", {"limit": None}),
        ("limit=-inf", {"limit": float("-inf")}),
        ("limit=7", {"limit": 7.0}),
        ("size=1e3", {"size": 1000}),
        ("size=010", {"size": 10}),
        ("size=0.5", {"size": 0.5}),
        ("act = relu ", {"act": "relu"}),
        ("act=none", {"act": "none"}),
        ("act=None", {"act": None}),
        ("act=2", {"act": "2"}),
        ("act=\u201crelu\u201d", {"act": "relu"}),
        ('act="x,size=2"', {"act": "x,size=2"}),
        ("act=it's (new)", {"act": "it's (new)"}),
        ('size="auto"', {"size": "auto"}),
        ("fragment=200", {"fragment": 200}),
        ("net=64,64", {"net": [64, 64]}),
        ("seed=TRUE", {"seed": True}),
        ("seed=inf", {"seed": float("inf")}),
        ("size=1,flag=no", {"size": 1, "flag": False}),
        ("net=[1, 2], size=3", {"net": [1, 2], "size": 3}),
        ("model.depth=3", {"model.depth": 3}),
        ("env_config/wind=yes", {"env_config": {"wind": True}}),
    ],
)
def test_a_value_is_read_by_the_type_that_its_key_has(experiment, text, meant):
    assert repr(parsed(experiment, "config", text)) == repr(meant)


@pytest.mark.parametrize(
    ("option", "text", "message"),
    [
        ("config", "flag=maybe", "Write true or false"),
        ("config", "limit=1,5", "Write a number"),
        ("config", "limit=nan", "Write a number"),
        ("config", "size=true", "Write a number"),
        ("config", "net=64", "not a whole list"),
        ("config", "env_config=[1]", "is a dict"),
        ("config", "seed=off", "is unclear"),
        ("config", "unknown=none", "is unclear"),
        ("config", "act=relu,size=2", "one value or several"),
        ("config", "size=1,unknown=2", "one value or several"),
        ("stop", "training_iterations=5", "Did you mean 'training_iteration'?"),
        ("stop", "episode_return_mean=5", "Did you mean 'env_runners/episode_return_mean'?"),
    ],
)
def test_what_is_ambiguous_is_refused(experiment, option, text, message):
    assert message in run("resume", experiment, f"--{option}", text, expect=2)


def test_stopping_keys_are_those_that_were_reported_or_are_in_the_rule(experiment):
    assert parsed(experiment, "stop", "env_runners.episode_return_mean = 2, evaluation/score=3") == {
        "env_runners/episode_return_mean": 2,
        "evaluation/score": 3,
    }
