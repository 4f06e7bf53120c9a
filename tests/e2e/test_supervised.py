"""Ray Train, Lightning and XGBoost: every process is killed, and the path alone resumes."""

import contextlib
import json
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.lab import CHECKOUT, PROJECTS, Lab, json_lines
from tests.synthetic import run
from tune_resume._experiment.reading import read_experiment
from tune_resume._record.folder import Folder
from tune_resume._results.repeats import comparable

pytestmark = pytest.mark.supervised

PROGRAMS = PROJECTS / "supervised"
SETTINGS = {"RAY_DEDUP_LOGS": "0", "GLOO_SOCKET_IFNAME": "lo"}
QUICK = SETTINGS | {"RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.3"}  # Train takes one report in this time
# For each case, how many rows Tune has at the kill.
XGBOOST = {"even": 5, "uneven": 6, "only_at_end": 5, "after_last_round": 9, "even_after_end": 9}
XGBOOST |= {"uneven_after_end": 10, "pretrained": 5, "sampled": 5, "guide": 5, "unseeded_guide": 2}
XGBOOST |= {"stops_early": 5}
LIGHTNING = {"midway": 3, "after_end": 6, "guide": 3, "at_end": 3, "mid_epoch": 7}
RACES = {"ahead": 3, "unheard": 0, "early": 1, "finished": 6, "two_runs": 9}
MISHAPS = {"guide": 5, "lost": 5, "unnamed": 3, "boosted": 5, "failed": 8}


def journaled_trials(experiment):
    time.sleep(0.2)  # tests ask in a loop, and the trials need the cores
    has_begun = any(experiment.glob("tune_resume/*/journal/*/*"))
    return read_experiment(Folder.at(experiment)).in_order() if has_begun else []


def journaled(experiment):
    """How many rows the journal has of each trial, by its folder."""
    return {trial.folder: len(trial.rows) for trial in journaled_trials(experiment)}


def history(trial):
    rows = json_lines(trial / "result.json")
    return [(row["training_iteration"], comparable(row, rllib=False)) for row in rows]


def last_checkpoint(trial):
    last = json_lines(trial / "result.json")[-1]
    return Path(last.get("checkpoint_path") or trial / last["checkpoint_dir_name"])


def weights(file, key):
    import torch

    return {name: tensor.tolist() for name, tensor in torch.load(file)[key].items()}


def have_reached(lab, gate, cases):
    return all((lab.root / f"at-{gate}-{case}").exists() for case in cases)


def start(lab, module, rows, *gates):
    """Launch a trial for each case, and wait until Tune has journaled its `rows`."""
    shutil.copytree(PROGRAMS, lab.project, dirs_exist_ok=True)
    for gate in gates:
        (lab.root / f"closed-{gate}").touch()
    job = lab.start(PROGRAMS / "launch.py", module, *rows, env=QUICK)
    job.wait_until(lambda: all(any(lab.root.glob(f"at-*-{case}")) for case in rows))
    job.wait_until(lambda: journaled(lab.experiment) == rows)
    return job


def kill(lab, job):
    job.kill()
    (lab.root / "closed-kill").unlink()
    lab.at_launch = job.output


def resume(lab):
    lab.delete_project()
    lab.at_resume = lab.run_elsewhere(PROGRAMS / "resume.py", lab.experiment, env=QUICK).output


@contextlib.contextmanager
def killed_and_plain(folder, module, rows):
    with contextlib.closing(Lab(folder)) as lab:
        kill(lab, start(lab, module, rows, "kill"))
        lab.run(PROGRAMS / "launch.py", module, *rows, env={"PLAIN": "1"})
        resume(lab)
        yield lab


@pytest.fixture(scope="module")
def boosted(tmp_path_factory):
    with killed_and_plain(tmp_path_factory.mktemp("xgboost"), "boosting", XGBOOST) as lab:
        yield lab


@pytest.mark.parametrize("case", [case for case in XGBOOST if case not in ("unseeded_guide", "sampled")])
@pytest.mark.promise
def test_xgboost_ends_with_the_history_and_the_trees_of_plain_ray(boosted, case):
    ours, plain = boosted.experiment / case, boosted.results / "plain" / case
    assert history(ours) == history(plain) and len(history(plain)) in (9, 10)
    assert len({(last_checkpoint(trial) / "model.ubj").read_bytes() for trial in (ours, plain)}) == 1


def test_xgboost_repeats_only_the_rounds_after_its_checkpoint(boosted):
    taken = {case: json_lines(boosted.experiment / case / "result.json")[-1] for case in ("even", "uneven")}
    assert [row["iterations_since_restore"] for row in taken.values()] == [6, 6]


def test_xgboost_that_samples_is_told_that_its_later_trees_differ(boosted):
    ours, plain = history(boosted.experiment / "sampled"), history(boosted.results / "plain/sampled")
    assert ours[:5] == plain[:5] and ours[5:] != plain[5:] and len(ours) == 9
    assert boosted.at_resume.count("lack the random generator behind subsample, so") == 1


def test_xgboost_that_never_loads_begins_again_even_if_no_result_shows_it(boosted):
    rows = json_lines(boosted.experiment / "unseeded_guide/result.json")
    assert [(row["training_iteration"], row["iterations_since_restore"]) for row in rows] == [
        (number, number) for number in range(1, 10)
    ]
    assert "has never called get_checkpoint()" in boosted.at_launch
    assert "without calling get_checkpoint()" in boosted.at_resume


@pytest.fixture(scope="module")
def lit(tmp_path_factory):
    with killed_and_plain(tmp_path_factory.mktemp("lightning"), "lightning_fit", LIGHTNING) as lab:
        yield lab


@pytest.mark.parametrize("case", LIGHTNING)
@pytest.mark.promise
def test_lightning_ends_with_the_history_and_the_weights_of_plain_ray(lit, case):
    ours, plain = lit.experiment / case, lit.results / "plain" / case
    assert history(ours) == history(plain) and len(history(plain)) == (12 if case == "mid_epoch" else 6)
    first, second = (weights(last_checkpoint(trial) / "checkpoint", "state_dict") for trial in (ours, plain))
    assert first == second


def test_lightning_goes_on_from_its_checkpoint_unless_it_never_loads(lit):
    assert json_lines(lit.experiment / "midway/result.json")[-1]["iterations_since_restore"] == 3
    assert "cannot be saved" not in lit.at_launch and "lacks" not in lit.at_resume
    assert "without calling get_checkpoint(). It has begun again" in lit.at_resume


def test_hugging_faces_trainer_ends_with_the_history_and_the_weights_of_plain_ray(tmp_path):
    with killed_and_plain(tmp_path, "transformer", {"midway": 3}) as lab:
        ours, plain = lab.experiment / "midway", lab.results / "plain/midway"
        assert history(ours) == history(plain) and len(history(plain)) == 6
        assert json_lines(ours / "result.json")[-1]["iterations_since_restore"] == 3
        assert (
            len({(last_checkpoint(trial) / "model.safetensors").read_bytes() for trial in (ours, plain)}) == 1
        )
        assert "cannot be saved" not in lab.at_launch and "resumes without" not in lab.at_resume


def losses(first):
    """The history of a run of `train_runs.take_steps`."""
    return [first * 7**step % 101 for step in range(1, 9)]


def saved_reports(lab, run_name):
    """How many reports lead up to the checkpoint that Train would go on from."""
    files = (lab.results / "train").glob(f"{run_name}-*/checkpoint_manager_snapshot.json")
    return sum(json.loads(file.read_text())["current_report_index"] for file in files)


def assert_uninterrupted(trial, expected):
    assert history(trial) == [(number, {"loss": loss}) for number, loss in enumerate(expected, 1)]
    assert json.loads((last_checkpoint(trial) / "state.json").read_text())["loss"] == expected[-1]


@pytest.fixture(scope="module")
def raced(tmp_path_factory):
    """Train goes on while Tune's driver is frozen. After the kill, the folder that holds both is moved."""
    with contextlib.closing(Lab(tmp_path_factory.mktemp("races"))) as lab:
        job = start(lab, "train_runs", RACES, "freeze", "kill")
        job.signal_driver(signal.SIGSTOP)
        (lab.root / "closed-freeze").unlink()
        saved = {"ahead-1": 6, "unheard-1": 2, "early-1": 2, "finished-1": 8, "two_runs-2": 4}
        job.wait_until(lambda: have_reached(lab, "kill", RACES))
        job.wait_until(lambda: {name: saved_reports(lab, name) for name in saved} == saved)
        kill(lab, job)
        assert journaled(lab.experiment) == RACES
        lab.experiment = lab.results.rename(lab.root / "moved") / "exp"
        resume(lab)
        yield lab


@pytest.mark.parametrize("case", RACES)
@pytest.mark.promise
def test_train_gives_tune_the_results_that_only_train_had_stored(raced, case):
    trial, expected = raced.experiment / case, losses(1) + losses(2) * (case == "two_runs")
    assert_uninterrupted(trial, expected)
    assert json_lines(trial / "result.json")[-1]["iterations_since_restore"] == len(expected) - RACES[case]


def test_train_follows_a_folder_that_has_moved_with_the_experiment(raced):
    assert f"Ray Train goes on in {raced.root}/moved/train" in raced.at_resume
    assert not raced.results.exists()
    assert "get_checkpoint()" not in raced.at_launch and "begun again" not in raced.at_resume


@pytest.fixture(scope="module")
def mishandled(tmp_path_factory):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("mishaps"))) as lab:
        job = start(lab, "train_runs", MISHAPS, "kill")
        job.wait_until(lambda: any(trial.has_failed for trial in journaled_trials(lab.experiment)))
        kill(lab, job)
        [folder] = lab.results.glob("train/lost-*")
        shutil.rmtree(folder)
        resume(lab)
        yield lab


@pytest.mark.parametrize("case", ["guide", "lost"])
def test_a_train_run_that_cannot_go_on_begins_again_with_its_history(mishandled, case):
    assert_uninterrupted(mishandled.experiment / case, losses(1))


def test_a_train_run_with_the_default_name_goes_on(mishandled):
    assert_uninterrupted(mishandled.experiment / "unnamed", losses(1))
    assert json_lines(mishandled.experiment / "unnamed/result.json")[-1]["iterations_since_restore"] < 8
    assert "is named by the time of day" not in mishandled.at_launch


def test_why_a_train_run_cannot_go_on_is_named_as_soon_as_it_is_known(mishandled):
    assert mishandled.at_launch.count("have never called ray.train.get_checkpoint()") == 1
    for said in (mishandled.at_resume, " ".join(run("status", mishandled.experiment).split())):
        assert "reported without calling ray.train.get_checkpoint(). It has begun again" in said
        assert f"Ray Train now finds no checkpoint in {mishandled.results}/train/" in said


def test_a_train_run_that_restart_errored_cannot_discard_is_named(mishandled):
    assert_uninterrupted(mishandled.experiment / "failed", losses(1))
    assert mishandled.at_resume.count("as it does even with restart_errored=True") == 1


def test_a_train_run_of_xgboost_reports_each_round_once(mishandled):
    rows = json_lines(mishandled.experiment / "boosted/result.json")
    assert [row["training_iteration"] for row in rows] == list(range(1, 10))
    assert rows[-1]["iterations_since_restore"] == 6
    assert "2 steps repeated, identical" in mishandled.at_resume


def test_the_example_with_two_torch_workers_ends_as_if_never_interrupted(lab):
    shutil.copytree(CHECKOUT / "examples/supervised", lab.project, dirs_exist_ok=True)
    experiment, whole = lab.results / "supervised", lab.root / "whole"
    job = lab.spawn("launch.py", whole, env=QUICK)
    job.wait_until(lambda: any(len(json_lines(file)) == 9 for file in whole.glob("*/fit_*/result.json")))
    job.kill()  # its first trial is enough to compare with
    job = lab.spawn("launch.py", lab.results, env=SETTINGS)
    job.wait_until(lambda: sum(journaled(experiment).values()) >= 4)
    job.kill()
    shutil.copy(lab.project / "resume.py", lab.empty)
    lab.delete_project()

    output = lab.spawn("resume.py", experiment, cwd=lab.empty, env=QUICK).finish().output

    assert output.count("finished at iteration 9") == 2 and "repeated, identical" in output
    (ours, later), theirs = sorted(experiment.glob("fit_*")), min(whole.glob("*/fit_*"))
    assert json_lines(ours / "result.json")[-1]["iterations_since_restore"] == 6
    assert history(ours) == history(theirs) and len(history(later)) == 9
    first, second = (weights(last_checkpoint(trial) / "state.pt", "model") for trial in (ours, theirs))
    assert first == second
