"""Keys stay out of an experiment's folder and come back at a resume, as do the shell's variables."""

import zlib

import pytest

from tests import counting
from tests.lab import PROJECTS
from tests.leaks import holders
from tests.stacks import HAS_NEW_STACK
from tests.synthetic import run
from tune_resume import fork

PROGRAMS = PROJECTS / "secrets"
OLD, NEW = "k7d02hq91xv4c8b3", "a-longer-key-9f8e7d6c5b4a3210"
REFUSED = "answer(refusal(safe_restore, EXP))"


def crc(text):
    return zlib.crc32(text.encode())


@pytest.mark.slow
@pytest.mark.promise
def test_a_key_is_stored_nowhere_and_a_new_one_takes_its_place_while_other_variables_stay(lab):
    lab.write(".env", f"BROKER_KEY={OLD}\nMODE=train\n")
    job = counting.launch(lab, PROGRAMS / "launch.py", env={"SCALE": "3", "FLAVOUR": "mint"})
    counting.kill_at(lab, job, counting.hold(lab, 3))
    fork(lab.experiment, lab.root / "gift")
    lab.delete_project()
    before = counting.contents(lab.experiment)

    refusal = counting.elsewhere(lab, REFUSED, env={"FLAVOUR": "lime"}).answer
    assert "The value of BROKER_KEY is kept out of the record" in refusal
    assert "FLAVOUR has another value than it had" in refusal
    assert "MODE" not in refusal
    assert "BROKER_KEY" in run("doctor", lab.experiment, expect=1)
    assert "Trader" in run("status", lab.experiment)
    assert counting.contents(lab.experiment) == before

    job = counting.resume(lab, env={"BROKER_KEY": NEW, "FLAVOUR": "mint", "SCALE": "5", "EXTRA": "1"})
    [folder] = counting.trial_folders(lab.experiment)
    keys = [OLD, OLD, NEW, NEW]
    assert counting.history(folder, "header") == [crc(f"Bearer {key}") for key in keys]
    assert counting.history(folder, "url") == [crc(f"https://127.0.0.1/?key={key}") for key in keys]
    assert counting.history(folder, "shell") == [["3", None, "mint"]] * 4
    assert counting.history(folder, "mode") == ["train"] * 4
    assert "SCALE is '3' as at the launch" in job.output
    assert "EXTRA is unset as at the launch" in job.output
    for place in (lab.experiment / "tune_resume", lab.root / "gift"):
        assert holders(place, OLD) == holders(place, NEW) == []


@pytest.mark.slow
@pytest.mark.skipif(not HAS_NEW_STACK, reason="this Ray has no new stack")
def test_an_env_goes_on_with_the_new_key_wherever_it_had_kept_the_old_one(lab):
    lab.copy("secrets/broker.py")
    marker, notes = lab.root / "hold", lab.root / "held.txt"
    marker.touch()
    job = lab.start(PROGRAMS / "rllib.py", env={"BROKER_KEY": OLD})
    job.wait_until(lambda: notes.exists() and "\n40 " in notes.read_text())
    job.kill()
    marker.unlink()
    notes.unlink()

    refusal = counting.elsewhere(lab, "answer(refusal(load_algorithm, EXP))").answer
    assert "Set the environment variable BROKER_KEY" in refusal
    counting.resume(lab, env={"BROKER_KEY": NEW})
    held = crc(f"{NEW} Bearer {NEW} {NEW}")
    assert notes.read_text().splitlines() == [f"{step} {held}" for step in range(33, 65)]
    assert holders(lab.experiment, OLD) == holders(lab.experiment, NEW) == []


@pytest.mark.slow
@pytest.mark.skipif(not HAS_NEW_STACK, reason="this Ray has no new stack")
def test_a_loop_takes_a_new_key_for_no_change_and_refuses_another_value_from_the_shell(shared_lab):
    lab = shared_lab
    lab.copy("secrets/broker.py")
    lab.run(PROGRAMS / "loop.py", env={"BROKER_KEY": OLD, "LEVEL": "1"})
    job = lab.run(PROGRAMS / "loop.py", env={"BROKER_KEY": OLD, "LEVEL": "2"}, expect=1)
    assert "LEVEL was '1' at the loop's last run" in job.output

    job = lab.run(PROGRAMS / "loop.py", env={"BROKER_KEY": NEW, "LEVEL": "1"})
    held = crc(f"{NEW} Bearer {NEW} {NEW}")
    assert (lab.root / "held.txt").read_text().splitlines()[-1] == f"64 {held}"
    assert "Changed" not in job.output
    assert "begin anew" not in job.output
    assert holders(lab.experiment / "tune_resume", OLD) == holders(lab.experiment / "tune_resume", NEW) == []
