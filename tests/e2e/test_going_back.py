"""Rewinds and forks of functions, classes and RLlib's algorithms, under Tune."""

import json
import shutil
import signal

import pytest

from tests.counting import (
    PROJECT,
    attempts,
    contents,
    expected,
    history,
    hold,
    launch,
    resume,
    steps,
    trial_folders,
)
from tests.lab import PROJECTS
from tests.stacks import HAS_NEW_STACK
from tests.synthetic import run

PROGRAMS = PROJECTS / "going_back"
SLOW = pytest.mark.slow
SIX_STEPS = (
    "start(); tuner(Counter, {'x': 1, 'scale': 1}, callbacks=[RegistryCallback()], stop=6, "
    "checkpoints={'checkpoint_frequency': 1}).fit()"
)


@pytest.mark.parametrize(
    "kind", [pytest.param("class", marks=SLOW), pytest.param("function", marks=pytest.mark.every_ray)]
)
def test_a_rewind_and_a_fork_repeat_the_original_unless_something_is_new(shared_lab, kind):
    lab = shared_lab
    lab.copy("counting.py")
    lab.copy("going_back/walks.py")
    job = lab.run(PROGRAMS / "rewinds.py", kind)
    seen, first = job.answer, job.answer["first"]

    assert "Choose from 1, 2, 3, 4, 5, 6." in seen["absent"]
    assert "fork one trial" in seen["searched"]
    assert seen["again"] == first and "3 steps repeated, identical" in job.output
    assert "from iteration 6 to 3" in job.output and "reseed=True gives it new randomness" in job.output
    assert seen["reseeded"][:3] == first[:3] and len(seen["reseeded"]) == 7
    assert not set(seen["reseeded"][3]) & set(first[3]), "the global generator and its own"
    assert "randomness: new" in attempts(lab.experiment)[-1]["changes"]
    replaced = lab.experiment / "tune_resume/experiment-1/replaced/2"
    assert sorted(path.name[-1] for path in replaced.glob("*/checkpoint_*")) == ["3", "4", "5"]
    assert history(next(replaced.glob("*/checkpoint_000003")).parent) == [4, 5, 6]

    shutil.rmtree(lab.experiment)
    lab.delete_project()
    forks = lab.run_elsewhere(PROGRAMS / "forks.py").answer
    [same], [changed] = forks["same"], forks["changed"]
    assert (same["value"], same["iteration"]) == (first[-1][0], 6)
    assert changed["value"] == pytest.approx(first[2][0] + 2 * (first[-1][0] - first[2][0]))
    assert changed["config"]["lr"] == 2.0
    assert attempts(lab.results / "changed")[-1]["changes"] == ["config[lr]: 1.0 -> 2.0"]
    assert history(*trial_folders(lab.results / "changed")) == [1, 2, 3, 4, 5, 6]
    assert "holds one trial" in forks["more"]
    assert not lab.experiment.exists()


@SLOW
def test_a_running_experiment_is_forked_and_goes_on_untouched(lab):
    def files():
        found = contents(lab.experiment / "tune_resume") | contents(
            *lab.experiment.glob("*/checkpoint_000001")
        )
        return {path: data for path, data in found.items() if path.name != "lease.json"}

    marker = hold(lab, 4)
    job = launch(lab, SIX_STEPS)
    job.wait_until(lambda: 4 in steps(lab))
    before = files()
    assert "at iteration 3" in run("fork", lab.experiment, lab.results / "fork")
    assert files() == before
    marker.unlink()
    job.finish()
    assert history(*trial_folders(lab.experiment)) == [1, 2, 3, 4, 5, 6]
    [result] = resume(lab, env={"EXP": str(lab.results / "fork")}).answer
    assert result["value"] == expected(1, 6) and steps(lab)[6:] == [4, 5, 6]


@SLOW
def test_an_experiment_without_a_record_goes_back_and_a_spent_budget_is_named(shared_lab):
    lab = shared_lab
    launch(lab, SIX_STEPS.replace("RegistryCallback()", "")).finish()
    assert "has no record" in run("fork", lab.experiment, lab.results / "fork", expect=1)
    assert "6 checkpoints" in run("status", lab.experiment, "--trial", trial_folders(lab.experiment)[0].name)
    back = "start(); safe_restore(EXP, Counter, checkpoint=4, {}).fit()"
    launch(lab, back.format("")).finish()
    assert steps(lab)[6:] == [5, 6] and history(*trial_folders(lab.experiment)) == [1, 2, 3, 4, 5, 6]
    launch(lab, back.format("time_budget_s=0.001")).finish()
    assert "Pass a new time_budget_s= too" in launch(lab, back.format("")).finish(expect=1).output


@SLOW
@pytest.mark.parametrize("moment", ["add", "set_aside"])
def test_a_rewind_that_is_killed_is_completed_by_a_plain_resume(lab, moment):
    launch(lab, SIX_STEPS).finish()
    lab.run_elsewhere(PROGRAMS / "killed.py", moment, expect=-signal.SIGKILL)
    [trial] = json.loads(run("status", lab.experiment, "--json"))["trials"]
    assert (trial["state"], trial["iteration"]) == ("interrupted", 2)

    [result] = resume(lab).answer
    assert result["value"] == expected(1, 2) + 10 * (expected(1, 6) - expected(1, 2))
    assert steps(lab) == [1, 2, 3, 4, 5, 6, 3, 4, 5, 6]
    assert history(*trial_folders(lab.experiment)) == [1, 2, 3, 4, 5, 6]
    assert len(list(lab.experiment.glob("tune_resume/*/replaced/*/*/checkpoint_*"))) == 4


@SLOW
def test_the_command_goes_back_and_a_requeued_script_does_so_once(shared_lab):
    lab = shared_lab
    launch(lab, SIX_STEPS).finish()
    lab.write("counting.py", PROJECT.replace("* step *", "* 0 *"))
    flags = "--trial best --checkpoint 5 --reseed --stop training_iteration=7 --code current"
    output = lab.spawn("-m", "tune_resume", "resume", lab.experiment, *flags.split()).finish().output
    assert history(*trial_folders(lab.experiment), "value")[-3:] == [expected(1, 5)] * 3
    assert "from iteration 6 to 5, with new randomness" in output
    assert steps(lab)[6:] == [6, 7]

    requeued = SIX_STEPS.replace("tuner(", "resume_or_start(tuner(").replace(
        ".fit()", ", checkpoint=4).fit()"
    )
    launch(lab, requeued).finish()
    assert "has gone back already" in launch(lab, requeued).finish().output
    assert steps(lab)[8:] == [5, 6, 7]


@SLOW
def test_searchers_and_schedulers_let_a_fork_and_a_rewound_trial_end(shared_lab):
    shared_lab.copy("counting.py")
    for name, (forked, rewound) in shared_lab.run(PROGRAMS / "searches.py").answer.items():
        assert len(forked) == 1 and len(rewound) == 3, name
        assert forked[0] > 1 and (name == "hyperband" or forked[0] == max(rewound) == 6), name


@SLOW
@pytest.mark.parametrize("case", ["PPO old league", f"DQN {'new' if HAS_NEW_STACK else 'old'} plain"])
def test_rllib_goes_back_bit_for_bit_and_its_fork_stands_alone(shared_lab, case):
    lab = shared_lab
    for module in ("cases.py", "worlds.py", "witness.py", "runs.py"):
        lab.copy(f"whole_state/{module}")
    seen = lab.run(PROGRAMS / "rllib.py", case).answer
    shutil.rmtree(lab.experiment)
    lab.delete_project()
    seen |= lab.run_elsewhere(PROGRAMS / "rllib.py", case, "forks").answer

    assert seen["again"] == seen["same"] == seen["first"][2:] and len(seen["first"]) == 4
    weights = [json.loads(seen[name][-1])["weights"] for name in ("first", "reseeded", "changed")]
    assert len(set(weights)) == 3
    assert seen["loaded"][0] == 2 and bool(seen["loaded"][1]) == case.startswith("DQN")
    assert "resumes without" not in "".join(job.output for job in lab.jobs)
