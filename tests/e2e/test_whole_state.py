"""The whole state under a change, a failure and a clone, and that carrying it does no harm."""

import json

import pytest

from tests import s3
from tests.lab import PROJECTS, json_lines
from tests.stacks import HAS_NEW_STACK, NEW, OLD, STACKS

PROGRAMS = PROJECTS / "whole_state"
WITH_BUFFER = "new" if HAS_NEW_STACK else "old"  # newer releases cannot build the old stack's
IN_A_CHECKPOINT = ["tune_resume_samples.pkl", "tune_resume_state.json", "tune_resume_state.pkl"]


def project(lab):
    for module in ("cases.py", "worlds.py", "witness.py", "runs.py"):
        lab.copy(f"whole_state/{module}")
    return lab


@pytest.mark.matrix
@STACKS
def test_what_the_user_changes_wins_and_what_was_learned_stays(lab, stack):
    first = project(lab).run(PROGRAMS / "changed.py", stack, "launch")
    second = lab.run(PROGRAMS / "changed.py", stack, "edited")
    seen = first.answer | second.answer

    before, loaded, after = seen["launched"]["now"], seen["rate"]["loaded"], seen["rate"]["now"]
    assert before["kl"] == pytest.approx(0.025) and before["env"][0] > 2
    assert loaded == before | {"lr": 0.01, "entropy": pytest.approx(0.9)}
    assert (
        after["lr"] == 0.01 and after["kl"] == pytest.approx(0.0125) and after["draws"][:3] == before["draws"]
    )
    [line] = [line for line in first.output.splitlines() if "lr" in line and "begin anew" in line]
    line = line.replace("num_rollout_workers", "num_env_runners")  # Ray 2.8's name for it
    assert "num_env_runners changed, these begin anew: the episodes, the random generators" in line

    loaded = seen["env"]["loaded"]
    assert loaded == after | {"kl": pytest.approx(0.8), "env": [after["env"][0], 0, 5.0]}
    assert "the envs apart from their counters" in first.output

    before = seen["env"]["now"]
    assert seen["code"]["loaded"] == before | {"env": [before["env"][0], 0, 7.0]}
    assert "As the code changed" in second.output
    assert seen["loaded"] == seen["code"]["now"]
    assert "resumes without" not in first.output + second.output


@pytest.mark.matrix
@pytest.mark.parametrize("way", ["retry", "resume"])
@pytest.mark.parametrize("stack", [OLD, NEW])
def test_after_a_failure_what_was_learned_comes_back_with_new_randomness(lab, stack, way):
    job = project(lab).run(PROGRAMS / "failed.py", stack, way)
    assert (lab.root / "curse").exists() and job.answer["errors"] == 0
    assert len(job.answer["loaded"]["draws"]) == 2 and job.answer["loaded"]["env"][1] > 0
    assert "As it failed, these begin anew" in job.output


@pytest.mark.matrix
def test_a_clone_has_what_its_source_learned_and_is_no_twin(lab):
    job = project(lab).run(PROGRAMS / "cloned.py", WITH_BUFFER)
    clone, source = job.answer
    assert clone["loaded"] == source["loaded"] and clone["loaded"]["buffer"] >= 300
    assert clone["now"]["draws"][2] != source["now"]["draws"][2]
    assert job.output.count("it is a clone") == 1


@pytest.mark.slow
@pytest.mark.every_ray
@pytest.mark.promise
def test_a_seeded_run_has_the_same_weights_with_the_callback(shared_lab):
    job = project(shared_lab).run(PROGRAMS / "harmless.py", WITH_BUFFER, "plain", "whole")
    assert job.answer["whole"]["weights"] == job.answer["plain"]["weights"]
    assert job.answer["whole"]["files"] == ["tune_resume_pieces", *IN_A_CHECKPOINT]
    assert job.output.count("stream cannot be saved") == 1


@pytest.mark.matrix
def test_the_option_leaves_out_the_buffer_or_everything(lab):
    job = project(lab).run(PROGRAMS / "harmless.py", WITH_BUFFER, "no_buffer", "off")
    assert job.answer["no_buffer"]["files"] == IN_A_CHECKPOINT
    assert job.answer["off"]["files"] == []
    for state, topics in {"no_buffer": {"state", "replay buffer"}, "off": {"state", "replay buffer"}}.items():
        doctor = lab.spawn("-m", "tune_resume", "doctor", "--json", lab.results / state).finish()
        findings = json.loads(doctor.output)["findings"]
        assert {finding["topic"] for finding in findings} >= topics
        assert ("stream cannot be saved" in str(findings)) == (state == "no_buffer")


@pytest.mark.slow
@pytest.mark.every_ray
def test_a_class_trainable_gets_its_generators_back_and_its_checkpoints_stay_its_own(shared_lab):
    first, again, pieces, files = project(shared_lab).run(PROGRAMS / "dice.py").answer
    assert again == first
    assert pieces == ["000002-variables", "000003-variables"]
    assert files == ["_dict_checkpoint.pkl"]


@pytest.mark.matrix
@pytest.mark.skipif(not HAS_NEW_STACK, reason="this Ray has no new stack")
def test_a_buffer_on_s3_comes_back_on_other_nodes_and_outdated_pieces_are_freed(lab):
    notes = lab.root / "DQN new remote.notes"
    (hold := lab.root / "hold-6").touch()
    with s3.bucket() as bucket:
        lab.env |= {**bucket.env, "RESULTS": bucket.uri("runs"), "EXP": bucket.uri("runs/exp")}
        launch = project(lab).start(PROGRAMS / "on_nodes.py", "launch")
        launch.wait_until(lambda: len(json_lines(notes)) == 6)
        launch.kill()
        hold.unlink()
        lab.delete_project()
        assert lab.run_elsewhere(PROGRAMS / "on_nodes.py", "resume").answer == []
        copy = bucket.download("runs/exp", lab.root / "copy")

    runs = json_lines(notes)
    assert [run["iteration"] for run in runs] == [1, 2, 3, 4, 5, 6, 5, 6, 7, 8] and runs[4:6] == runs[6:8]
    [manifest] = copy.glob("DQN*/checkpoint_*/tune_resume_state.json")
    pieces = sorted(path.name for path in copy.glob("DQN*/tune_resume_pieces/*"))
    assert pieces == json.loads(manifest.read_text())["pieces"] and not pieces[0].startswith("000000")


@pytest.mark.matrix
def test_checkpoints_whose_pieces_were_not_stored_do_not_replace_the_last_whole_one(lab):
    case = f"DQN {WITH_BUFFER} plain"
    notes = lab.root / f"{case}.notes"
    (hold := lab.root / "hold-5").touch()
    launch = project(lab).start(PROGRAMS / "full_for_pieces.py", "launch", case)
    launch.wait_until(lambda: len(json_lines(notes)) == 5)
    launch.kill()
    hold.unlink()
    assert lab.run(PROGRAMS / "full_for_pieces.py", "resume").answer == []

    runs = json_lines(notes)
    assert [run["iteration"] for run in runs] == [1, 2, 3, 4, 5, 3, 4, 5, 6]
    assert runs[2:5] == runs[5:8]


@pytest.mark.matrix
def test_a_rehearsal_names_what_is_not_carried(lab):
    exact, [line], printed = project(lab).run(PROGRAMS / "rehearsed.py", WITH_BUFFER).answer
    assert exact is False and "Unrepeatable's database cannot be saved" in line and line in printed


@pytest.mark.slow
@pytest.mark.every_ray
@pytest.mark.parametrize(
    ("case", "way"),
    [
        (f"DQN {WITH_BUFFER} plain", "restore"),
        (f"DQN {WITH_BUFFER} plain", "from_checkpoint"),
        ("PPO old curriculum", "from_checkpoint"),
    ],
)
def test_an_algorithm_that_a_function_saves_resumes_exactly(lab, case, way):
    notes = lab.root / f"{case}.notes"
    (hold := lab.root / "hold-5").touch()
    launch = project(lab).start(PROGRAMS / "in_function.py", case, way)
    launch.wait_until(lambda: len(json_lines(notes)) == 5)
    launch.kill()
    hold.unlink()
    lab.delete_project()
    resume = lab.run_elsewhere(PROGRAMS / "resume.py")
    assert resume.answer == [] and "resumes without" not in resume.output

    runs = json_lines(notes)
    assert [run["iteration"] for run in runs] == [1, 2, 3, 4, 5, 5, 6] and runs[4] == runs[5], resume.output
    [manifest] = lab.experiment.glob("*/tune_resume_pieces/*-manifest")
    others = sorted(path.name for path in manifest.parent.iterdir() if path != manifest)
    assert others == [*json.loads(manifest.read_text())["pieces"], "000005-variables"]


@pytest.mark.matrix
@pytest.mark.skipif(not HAS_NEW_STACK, reason="this Ray has no new stack")
def test_an_env_runner_that_was_down_or_restarted_at_a_save_comes_back(lab):
    job = project(lab).run(PROGRAMS / "restarted.py")
    seen = job.answer
    assert seen["down"]["errors"] == 0 and "remote runner cannot be saved (it is down)" in job.output
    assert seen["restarted"]["again"] == seen["first"]
    assert seen["changed"]["loaded"]["env"] == [seen["first"]["before"]["env"][0], 0, 5.0]


@pytest.mark.matrix
@pytest.mark.skipif(not HAS_NEW_STACK, reason="this Ray has no new stack")
def test_an_evaluation_runner_that_the_checkpoint_never_had_gets_the_trained_filter(lab):
    trained, evaluating = project(lab).run(PROGRAMS / "evaluated_later.py").answer
    assert evaluating == [trained] and trained > 60


@pytest.mark.slow
@pytest.mark.every_ray
def test_older_checkpoints_give_up_their_large_parts_unless_all_are_kept(shared_lab):
    job = project(shared_lab).run(PROGRAMS / "bounded.py", WITH_BUFFER)
    assert job.answer["whole"] == {"bounded": [2, 5, 6], "all": [1, 2, 3, 4, 5, 6]}
    assert job.answer["errors after going back"] == 0
    assert "has given up its large parts to save room" in job.output
    assert job.output.count("the algorithm.table") == 2  # in the plan, and by the trial
