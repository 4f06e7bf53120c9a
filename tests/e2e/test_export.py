"""Whole agents and their exported files, from real experiments whose project has been deleted."""

import numpy as np
import pytest

from tests.e2e.test_manual import blocks
from tests.exports import PROGRAMS, assert_acts_alike, export, train
from tests.lab import Lab
from tests.stacks import HAS_NEW_STACK

KINDS = "ppo appo impala dqn sac bc discrete dict tuple image frames lstm past masked pair wrapped".split()  # noqa: SIM905
NAMES = [f"{stack}-{kind}" for kind in KINDS for stack in ("old", "new")[: 1 + HAS_NEW_STACK]]
if HAS_NEW_STACK:
    NAMES.remove("old-dqn")  # RLlib itself cannot build it any more


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    outcomes = {}
    for start in range(0, len(NAMES), 8):  # so that no program outlasts the tests' patience
        lab = Lab(tmp_path_factory.mktemp("export"))
        train(lab, NAMES[start : start + 8])
        outcomes |= export(lab, NAMES[start : start + 8])
    return outcomes


@pytest.mark.matrix
@pytest.mark.parametrize("name", NAMES)
def test_the_file_acts_as_the_agent_without_ray_or_torch(exported, name):
    assert_acts_alike(exported[name])


def found_by(program, tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("export"))
    lab.copy("export/kinds.py")
    return lab, lab.run(PROGRAMS / program)


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return found_by("wrappers.py", tmp_path_factory)[1]


@pytest.mark.parametrize("way", ["default", "again", "bare", "older"])
@pytest.mark.slow
def test_bare_observations_are_normalized_with_the_frozen_statistics_of_all_envs(job, way):
    assert np.std(job.answer["wrapped"], axis=0).min() > 0.01
    np.testing.assert_allclose(job.answer[way], job.answer["wrapped"], atol=1e-3)


@pytest.mark.slow
def test_the_default_says_what_it_takes_and_never_normalizes_twice(job):
    assert job.output.count("This agent applies NormalizeObservation as in training") == 1
    assert "This process has an env with NormalizeObservation" in job.answer["twice"]
    assert 'observations="wrapped"' in job.answer["twice"]


@pytest.mark.slow
def test_a_wrapper_that_may_change_observations_needs_the_users_word(job):
    assert "Bonus got the observations after NormalizeObservation" in job.answer["bonus"]
    assert len(job.answer["confirmed"]) == 20


@pytest.mark.slow
def test_what_cannot_be_repeated_is_refused(job):
    assert "they fail without the env" in job.answer["peeking"]
    assert "holds no statistics" in job.answer["unwrapped"]
    assert "observations='raw' is unknown" in job.answer["misspelt"]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return found_by("faults.py", tmp_path_factory)


@pytest.fixture
def found(ran):
    return ran[1].answer


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("InNumpy", "the layer InNumpy of the policy Extended cannot be exported"),
        ("Branching", "the layer Branching of the policy Extended cannot be exported"),
        ("Unknown", "the layer Unknown cannot be exported"),
        ("Smoothing", "the connector Smoothing cannot be exported"),
        ("Counting", "the file would act otherwise"),
    ],
)
@pytest.mark.slow
def test_what_cannot_be_exported_is_named_and_no_file_is_written(found, name, text):
    assert text in found[name]
    assert name in found[name].partition("is not exported")[2]
    assert found["left"] == {"agent.onnx": "earlier"}


@pytest.mark.slow
def test_the_file_has_its_spaces_and_its_origin_and_no_local_path(found):
    metadata = found["metadata"]
    assert metadata["action_space"]["action"]["n"] == 4
    mask = metadata["observation_space"]["observation.action_mask"]
    assert mask == {"type": "Box", "shape": [4], "dtype": "float32", "low": 0, "high": 1}
    assert (metadata["origin"]["experiment"], metadata["origin"]["policy"]) == ("sound", "default_policy")
    assert not found["has_paths"]


@pytest.mark.slow
def test_making_the_samples_changes_nothing_in_the_run(ran, found):
    assert list(ran[0].results.glob("Smoothing/*/checkpoint_*/tune_resume_samples.pkl"))
    assert found["calls by the save of Smoothing"] == []


@pytest.mark.slow
def test_under_another_ray_a_policy_that_differs_is_refused(found):
    assert "make it act otherwise" in found["other action"]
    assert "has not restored the weights" in found["other names"]
    for refusal in found["other outputs"]:
        assert refusal.startswith("IncompatibleRecord")
        assert all(text in refusal for text in ("other outputs", "warm_start", "tune-resume export"))


@pytest.mark.slow
def test_a_checkpoint_without_samples_needs_the_opt_in(found):
    assert all("allow_other_ray=True" in refusal for refusal in found["no samples"])


@pytest.mark.slow
def test_the_command_exports(ran):
    lab, _ = ran

    def command(*arguments, expect):
        return lab.spawn("-m", "tune_resume", "export", *arguments, cwd=lab.empty).finish(expect).output

    assert "End it with .onnx" in command(lab.results / "Smoothing", "agent", expect=1)
    assert "the connector Smoothing" in command(lab.results / "Smoothing", "agent.onnx", expect=1)
    assert "Wrote" in command(lab.results / "good", "agent.onnx", "--checkpoint", "1", expect=0)
    assert [path.name for path in lab.empty.iterdir()] == ["agent.onnx"]


@pytest.mark.slow
def test_the_guides_code_runs(lab):
    train(lab, ["new-ppo", "new-lstm"])
    export(lab, ["new-ppo", "new-lstm"])
    plain, with_state = blocks("docs/guides/export.md", "python")
    program = "\n".join(
        [
            "import kinds; env = kinds.Noise('box')",
            plain.replace("agent.onnx", str(lab.results / "new-ppo.onnx")),
            f"session = onnxruntime.InferenceSession({str(lab.results / 'new-lstm.onnx')!r})",
            with_state,
            "answer([env.steps, len(state), actions[0] in env.action_space])",
        ]
    )
    lab.copy("export/kinds.py")
    assert lab.run(program).answer == [8, 4, True]
