"""What counts as a change of a loop's code, and of its config."""

import gymnasium
import pytest

from tune_resume import ResumeError, artifact, lazy
from tune_resume._loop.settings import Settings, refuse_fixed
from tune_resume._loop.source import changed_files, has_new_code
from tune_resume._record.attempt import Attempt
from tune_resume._record.blobs import Blobs
from tune_resume._record.folder import Folder
from tune_resume._record.source import Source
from tune_resume._state.fingerprints import fingerprint

SCRIPT = """
SIZE = 8
def main():
    with resume_or_build(config, path) as algo:
        while algo.iteration < 10:
            algo.train()
"""
PROJECT = {"train.py": SCRIPT, "envs.py": "REWARD = 1", "returns.csv": "1"}


def attempt(folder, blobs, files):
    for name, text in files.items():
        Folder.at(folder).write(name, text.encode())
    source = blobs.add(Source.pack(folder, list(files), {}, blobs).to_json())
    return Attempt(sources=[source], loop=str(folder / ("again.py" if "again.py" in files else "train.py")))


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        ({}, False),
        ({"returns.csv": "1,2", "plot.py": "show()"}, False),
        ({"train.py": SCRIPT.replace("path)", "path, checkpoint=4)").replace("10", "20")}, False),
        ({"envs.py": "\ufeffREWARD=1  # for a win\r\n"}, False),
        ({"again.py": SCRIPT.replace("10", "20")}, False),
        ({"again.py": SCRIPT.replace("8", "9")}, True),
        ({"train.py": SCRIPT.replace("8", "9")}, True),
        ({"envs.py": "REWARD = 2"}, True),
        ({"envs.py": "REWARD = \0"}, True),
    ],
)
def test_only_an_edit_of_code_outside_the_loops_block_begins_new_episodes(tmp_path, edits, expected):
    blobs = Blobs(Folder.at(tmp_path / "blobs"))
    old, new = attempt(tmp_path / "old", blobs, PROJECT), attempt(tmp_path / "moved", blobs, PROJECT | edits)
    assert has_new_code(old, new, blobs) == expected
    assert changed_files(old, new, blobs) == sorted(edits)


@pytest.mark.lengthy
@pytest.mark.every_ray
def test_changes_inside_rllibs_own_objects_are_seen_and_the_fixed_ones_refused():
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.policy.policy import PolicySpec

    def config(actions=2, **training):
        policies = {"main": PolicySpec(action_space=gymnasium.spaces.Discrete(actions))}
        return PPOConfig().framework("torch").training(**training).multi_agent(policies=policies)

    saved = Settings.loads(Settings.of(config(grad_clip=0.5)).dumps())
    assert Settings.of(config(grad_clip=0.5)).changed_since(saved) == {}
    new = Settings.of(config(actions=3, lr=0.1))
    changed = new.changed_since(saved)
    assert sorted(changed) == ["grad_clip", "lr", "policies/main/action_space"]
    assert not any(map(new.is_left_open, changed)) and new.is_left_open("policies/main/observation_space")
    for is_whole, refused in ((True, 1), (False, 2)):
        with pytest.raises(ResumeError, match=r"Discrete\(2\)' -> 'Discrete\(3\)") as error:
            refuse_fixed(config(), changed, is_whole, "the checkpoint")
        assert str(error.value).count("config[") == refused


def test_handles_count_by_what_they_stand_for_and_not_by_the_run_that_made_them(tmp_path):
    def config(folder, text):
        Folder.at(tmp_path / folder).write("map.txt", text)
        return {"env_config": {"map": lazy(open, artifact(tmp_path / folder / "map.txt"))}}

    first, moved, edited = config("first", b"a"), config("moved", b"a"), config("edited", b"b")
    assert Settings.of(first) == Settings.of(moved) and fingerprint(first) == fingerprint(moved)
    assert [*Settings.of(edited).changed_since(Settings.of(first))] == ["env_config/map/args"]
    assert fingerprint(edited) != fingerprint(first)
