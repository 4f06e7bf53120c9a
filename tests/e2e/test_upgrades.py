"""A trained policy under other releases of Ray and Python than those that trained it."""

import functools
import shutil
import sys

import pytest

from tests.counting import contents
from tests.exports import assert_acts_alike, export, train
from tests.lab import CHECKOUT, PROJECTS, Lab

pytestmark = pytest.mark.releases
OLD_STACK = ["old-tuned", "old-lstm", "old-masked"]
BOTH = [
    *OLD_STACK,
    "old-ppo",
    "new-tuned",
    "new-ppo",
    "new-dqn",
    "new-sac",
    "new-lstm",
    "new-masked",
    "new-pair",
    "new-wrapped",
]


def python(release):
    name = {"python 3.12": "functions-3.12"}.get(release, f"ray-{release}")
    return sys.executable if release == "newest" else CHECKOUT / f".venv-{name}/bin/python"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Gives the results of a release, whose project is gone. Its classes were the script's own."""

    @functools.cache
    def under(release, names):
        lab = Lab(tmp_path_factory.mktemp("trained"))
        train(lab, names, python(release), in_script=True)
        return lab.results

    return lambda release, names: under(release, tuple(names))


# By the release that trains and the one that loads: the agents, and a part of each refusal.
CROSSINGS = {
    ("2.60.0", "newest"): (BOTH, {}),
    ("2.44.1", "newest"): (BOTH, {}),
    ("2.20.0", "newest"): (OLD_STACK, {}),
    ("2.8.0", "newest"): (OLD_STACK, {}),
    ("newest", "2.44.1"): (BOTH, dict.fromkeys(BOTH, "numpy._core")),
    ("newest", "python 3.12"): (BOTH, {}),
    ("2.44.1", "python 3.12"): (BOTH, {}),
    ("python 3.12", "newest"): (BOTH, {}),
}


@pytest.mark.contained("No module named 'numpy._core")
@pytest.mark.parametrize(("recorded", "installed"), CROSSINGS)
def test_an_export_acts_as_the_agent_did_or_is_refused(trained, lab, recorded, installed):
    names, refusals = CROSSINGS[recorded, installed]
    shutil.copytree(trained(recorded, names), lab.results, dirs_exist_ok=True)
    outcomes = export(lab, names, python(installed))
    assert {
        name: text for name, text in outcomes.items() if isinstance(text, str)
    }.keys() == refusals.keys(), [text for text in outcomes.values() if isinstance(text, str)]
    for name in names:
        if name in refusals:
            assert all(
                text in outcomes[name] for text in (refusals[name], "warm_start", "tune-resume export")
            )
        else:
            assert_acts_alike(outcomes[name])


@pytest.mark.contained("Some earlier results are given to Tune as they are")
@pytest.mark.parametrize("recorded", ["2.60.0", "2.44.1"])
def test_an_algorithm_loads_and_a_loop_goes_on(trained, lab, recorded):
    shutil.copytree(trained(recorded, BOTH), lab.results, dirs_exist_ok=True)
    lab.copy("export/kinds.py")
    job = lab.run(PROJECTS / "releases/go_on.py", "new-ppo", "old-ppo", "new-tuned", "old-tuned")
    for name in ("new-ppo", "old-ppo"):
        assert [job.answer[f"{name} {use}"] for use in ("loaded", "warm", "loop")] == [3, True, 3]
    assert job.answer["new-tuned loaded"] == job.answer["old-tuned loaded"] == 3
    assert ("rejects gym_env_vectorize_mode='SYNC'" in job.output) == (recorded == "2.44.1")


def test_a_loop_whose_checkpoint_does_not_carry_over_is_left_as_it_was(trained, lab):
    shutil.copytree(trained("2.60.0", BOTH) / "new-ppo", lab.results / "new-ppo")
    before = contents(lab.results / "new-ppo")
    lab.copy("export/kinds.py")
    program = """
        import kinds
        from driver import RESULTS, refusal, start
        from tune_resume import resume_or_build
        start()
        kinds.register()
        config = kinds.config_of("new-ppo")
        config.algo_class = type("PPO", (config.algo_class,), {"load_checkpoint": lambda *_: None})
        answer(refusal(resume_or_build(config, RESULTS / "new-ppo").__enter__))
    """
    assert "has not restored the weights" in lab.run(program).answer
    assert contents(lab.results / "new-ppo") == before


def test_an_algorithm_is_refused_under_another_python(trained, lab):
    path = trained("newest", BOTH) / "new-ppo"
    program = f"import driver, tune_resume; answer(driver.refusal(tune_resume.load_algorithm, {str(path)!r}))"
    assert "only load_policy(), load_agent()" in lab.run(program, python=python("python 3.12")).answer


@pytest.mark.promise
def test_a_policy_of_the_oldest_ray_is_exported_under_the_newest(trained, lab):
    shutil.copytree(trained("2.8.0", ["old-lstm"]), lab.results, dirs_exist_ok=True)
    assert_acts_alike(export(lab, ["old-lstm"])["old-lstm"])
